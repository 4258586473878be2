"""Sound tasks that a property once failed."""

from qenvs import testing
from tests.language.specimens import qubit


def test_rounding_in_a_short_episode_is_no_changed_draw(tmp_path):
    (result,) = testing.run(qubit(tmp_path, "{horizon: 4, action_bound: sqrt(2)}"), ["draws"])
    assert result.status == "passed", result.message
