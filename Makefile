# Each target sets up what it needs. For another Python: make test PYTHON=python3.13
PYTHON ?= python3
VENV := .venv-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
BIN := $(VENV)/bin
READY := $(VENV)/.ready
FLOORS := $(VENV)-floors
PYTEST := pytest -q -n auto --maxprocesses 4
# Installing skips bytecode, so each process would compile JAX again unless the first may keep it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test check-generated lint api report-picture test-slow test-marked-slow test-floors bench bench-peer bench-dynamiqs bench-by-hand bench-jumps bench-stim bench-scale bench-draws bench-training peer-api

run: $(READY)
	$(BIN)/qenvs-gen build
	$(BIN)/qenvs-gen run

test: $(READY)
	$(MAKE) -j2 lint check-generated
	$(BIN)/$(PYTEST) --dist worksteal

check-generated: $(READY)
	$(BIN)/qenvs-gen build --check

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

api: $(READY)
	$(BIN)/python tools/api_page.py

# The picture in the README.
report-picture: $(READY)
	cd "$$(mktemp -d)" && $(CURDIR)/$(BIN)/qenvs-gen score quick-v0 --trainer ppo --seeds 3 -o ppo \
		&& $(CURDIR)/$(BIN)/qenvs-gen report ppo --plot $(CURDIR)/docs/pictures/report.svg

test-slow:
	$(MAKE) --keep-going test-marked-slow test-floors

# One test at a time and in order: the last are short, so the workers end together.
test-marked-slow: $(READY)
	$(BIN)/$(PYTEST) -rPfE -m slow --dist load --maxschedchunk 1 --durations 20

# What ruff and mypy say of our source is for `make test`.
test-floors: $(FLOORS)/.ready
	$(FLOORS)/bin/$(PYTEST) --dist worksteal -k 'not ruff and not mypy'

# Every table is printed, even if a row of an earlier one is short of its goal.
bench:
	$(MAKE) --keep-going bench-peer $(if $(ONLY),,bench-dynamiqs bench-by-hand bench-jumps bench-stim)

# For some rows only: make bench ONLY="qubit dicke4"
bench-peer: $(VENV)/.compiled .venv-peer/.ready
	$(BIN)/python benchmarks/compare.py $(BIN)/python .venv-peer/bin/python $(ONLY)

bench-dynamiqs: $(READY)
	$(BIN)/python benchmarks/beside_dynamiqs.py $(ONLY)

bench-by-hand: $(READY)
	$(BIN)/python benchmarks/by_hand.py $(ONLY)

bench-jumps: $(READY)
	$(BIN)/python benchmarks/jumps.py

bench-stim: $(VENV)/.compiled
	$(BIN)/python benchmarks/beside_stim.py $(ONLY)

peer-api: $(READY) .venv-peer/.ready
	$(BIN)/python benchmarks/peer_api.py .venv-peer/bin/python

bench-scale: $(VENV)/.compiled
	$(BIN)/python benchmarks/scale.py $(ONLY)

bench-draws: $(READY)
	$(BIN)/python benchmarks/draws.py $(ONLY)

bench-training: $(VENV)/.compiled .venv-sb3/.ready
	$(BIN)/python benchmarks/training.py .venv-sb3/bin/python

# A first call includes imports, and pip has byte-compiled the peer's. Like pip, pass over failures.
$(VENV)/.compiled: $(READY)
	-$(BIN)/python -m compileall -qq -j0 $(VENV) qenvs
	touch $@

# The peer has our import name, so it gets an environment of its own.
.venv-peer/.ready:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install --quiet qenvs==0.3.2 gymnasium
	touch $@

.venv-sb3/.ready:
	$(PYTHON) -m venv .venv-sb3
	.venv-sb3/bin/python -m pip install --quiet --editable '.[gym]' stable-baselines3
	touch $@

$(FLOORS)/.ready: pyproject.toml tools/floors.py
	$(PYTHON) -m venv $(FLOORS)
	$(PYTHON) tools/floors.py > $(FLOORS)/floors.txt
	$(FLOORS)/bin/python -m pip install --quiet --no-compile --editable . -r $(FLOORS)/floors.txt pytest pytest-xdist
	touch $@

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@
