"""A command that is killed before or after any of its writes loses nothing."""

import itertools
import os
import sys

import numpy as np
import pytest

from qenvs.pulses import Pulse
from qenvs_gen.cli import optimize
from qenvs_gen.emit import write
from qenvs_gen.versions import journal, probes
from tests.support import cli
from tests.versions.conftest import FLIP, HOLD, MODEL

# The forked children only write files, so JAX's threads cannot block them.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
KILLED = 9
WRITES = {"open", "write", "replace", "rename", "link", "unlink", "remove"}


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def without_drafts(state):
    return {name: content for name, content in state.items() if not name.endswith(".tmp")}


def put(folder, state):
    present = files(folder)
    for name in present.keys() - state.keys():
        (folder / name).unlink()
    for name, content in state.items() - present.items():
        (folder / name).write_bytes(content)


def is_killed(moment, save):
    """Run `save` in a child that dies at the given entry to, or return from, a file operation."""
    moments = itertools.count()

    def watch(_, event, function):
        if event.startswith("c_") and function.__name__ in WRITES and next(moments) == moment:
            os._exit(KILLED)

    if (child := os.fork()) == 0:
        try:
            sys.setprofile(watch)
            save()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == KILLED


def states_after_kills(folder, owner, name, command):
    """Each state in which a kill in `owner.name` leaves `folder`. The rest runs only once."""
    states, real = {}, getattr(owner, name)

    def killed_at_every_moment(*arguments):
        before = files(folder)
        for moment in itertools.count():
            was_killed = is_killed(moment, lambda: real(*arguments))
            state = files(folder)
            put(folder, before)
            if not was_killed:
                return real(*arguments)
            key = frozenset(without_drafts(state).items())
            states[key] = max(state, states.get(key, {}), key=len)  # with a draft, if any had one

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, killed_at_every_moment)
        assert command().exit_code == 0
    assert len(states) > 1
    return list(states.values())


def assert_whole(states, before, after):
    for state in states:
        assert before.keys() <= state.keys()
        assert without_drafts(state).items() <= before.items() | after.items()


@pytest.fixture(autouse=True)
def quick_locks(monkeypatch):
    monkeypatch.setattr(probes, "_set_ups", lambda *_: [])


@pytest.mark.slow
def test_a_killed_bump_keeps_each_edit_and_is_finished_by_the_next(lab):
    pulse = lab.specs / "tasks/lab/Flip-v0.pulse.json"
    Pulse(np.ones((4, 1)), 0.1).to_json(pulse)
    lab.edit(FLIP, "{u: area / duration}", "{file: Flip-v0.pulse.json}")
    lab.commit()
    Pulse(np.ones((5, 1)), 0.1, metadata={"edit": "of the pulse"}).to_json(pulse)
    lab.edit(FLIP, "horizon: 4", "horizon: 5  # of the flip")
    lab.edit(HOLD, "dt: 0.5", "dt: 0.4  # of the hold")
    lab.edit(MODEL, "q.x / 2", "q.x  # of the model")

    def bump(name="Qubit-v0"):
        return lab.run("bump", name, "--note", "Stronger.")

    states = states_after_kills(lab.specs, write, "apply", bump)
    finished, plan = files(lab.specs), journal.path_of(lab.specs).name
    for state in states:
        specs = b"".join(text for name, text in without_drafts(state).items() if name != plan)
        for part in (b"pulse", b"flip", b"hold", b"model"):
            assert b"of the " + part in specs
        put(lab.specs, state)
        if plan in state:
            assert bump().exit_code == 0
            assert without_drafts(files(lab.specs)) == finished

    put(lab.specs, states[3])
    assert "bump was cut short" in lab.run("check").stderr
    assert "Qubit-v0 is unfinished" in bump("lab/Flip-v0").stderr
    lab.edit(FLIP, "of the flip", "edited again")
    edited = files(lab.specs)
    assert "Flip-v0.yaml has changed" in bump().stderr and files(lab.specs) == edited


def test_a_killed_lock_leaves_the_old_lock_or_the_new(lab):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    before = files(lab.specs)
    states = states_after_kills(lab.specs, write, "apply", lambda: lab.run("lock", "lab/Flip-v0"))
    assert_whole(states, before, files(lab.specs))
    put(lab.specs, states[0] | files(lab.specs))
    assert len(files(lab.specs)) > len(before) and lab.run("build").exit_code == 0


def test_a_killed_build_is_finished_by_the_next(lab):
    out = lab.folder / "out"
    states = states_after_kills(out, write, "apply", lambda: lab.run("build"))
    finished = files(out)
    assert_whole(states, {}, finished)
    put(out, states[1])
    assert lab.run("build").exit_code == 0 and without_drafts(files(out)) == finished


def test_a_killed_init_keeps_the_settings_and_is_finished_by_the_next(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "mine"\n')
    before = files(tmp_path)

    def init():
        return cli("init", tmp_path, "--package", "killed_tasks")

    states = states_after_kills(tmp_path, write, "apply", init)
    finished = files(tmp_path)
    assert_whole(states, before, finished)
    for state in states:
        put(tmp_path, state)
        init()
        assert without_drafts(files(tmp_path)) == finished


@pytest.mark.parametrize(
    "output", [["-o", "StateTransfer-v0.pulse.json"], []], ids=["named", "numbered"]
)
def test_a_killed_optimize_leaves_the_old_pulse_or_the_new(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "StateTransfer-v0.pulse.json").write_text("precious")
    before = files(tmp_path)
    words = [
        "optimize",
        "qubit/StateTransfer-v0",
        "--starts=1",
        "--iterations=1",
        "--set=horizon=2",
    ]
    states = states_after_kills(tmp_path, optimize, "save", lambda: cli(*words, *output))
    assert_whole(states, before, files(tmp_path))
