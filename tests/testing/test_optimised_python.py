"""`python -O` drops every `assert`, and must change no verdict. Ruff's S101 keeps them out."""

import subprocess
import sys

import pytest

from tests.generator.specimens import PATH, task
from tests.support import write_spec

SCRIPT = """
import sys
import qenvs_gen
from qenvs import testing

@testing.holds("mine", lambda *_: {}, at="fixed")
def mine(tested):
    assert False

print(next(testing.run(qenvs_gen.load(sys.argv[1]), "checks")).status)
list(testing.run(qenvs_gen.load(sys.argv[1]), mine))
"""


@pytest.mark.slow
def test_a_wrong_check_fails_and_a_users_assert_is_warned_of(tmp_path):
    checks = "[{name: wrong, pulse: {u: 0}, expect: {fidelity: 1}}]"
    file = write_spec(tmp_path, PATH, task(checks=checks))
    command = [sys.executable, "-OO", "-c", SCRIPT, file]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["failed"]
    assert "'mine' cannot fail" in result.stderr and "'checks'" not in result.stderr
