# Each target sets up what it needs. For another Python: make test PYTHON=python3.13
PYTHON ?= python3
VENV := .venv-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test lint test-slow

run: $(READY)
	$(BIN)/qenvs-gen build
	$(BIN)/qenvs-gen run

test: lint
	$(BIN)/qenvs-gen build --check
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-slow: $(READY)
	$(BIN)/pytest -q -s -m slow

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
