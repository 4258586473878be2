"""Hints in error messages."""

import pytest

import qenvs


def test_an_unknown_argument_lists_each_name_once():
    with pytest.raises(TypeError) as refusal:
        qenvs.make("qubit/StateTransfer-v0", qqqq=1)
    names = str(refusal.value).partition("It takes: ")[2].rstrip(".").split(", ")
    assert "horizon" in names and len(names) == len(set(names))
