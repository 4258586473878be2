"""The properties hold of tasks with variables, and each planted fault fails the one about it."""

import pytest

from qenvs import language as lang
from qenvs import testing
from qenvs.definition import rules
from qenvs.envs.stages import variables
from tests.testing.test_planted_faults import after

QUICK = testing.Profile(examples=3, variants=0, episodes=4_096)


def warming(leaks=False):
    """A variable feeds an outcome back into a later stage, a rate and the observation."""

    def define(given):
        space = lang.Space.of(q=lang.Levels(2))
        q, u, m = space["q"], lang.control("u", 2), lang.outcome("m")
        hidden = given.draw("hidden", lang.Between(between=[0, 1]))
        warmth = given.variable("warmth", lang.Variable(start=0.1, min=0, max=0.5))
        secret = given.variable("secret", lang.Variable(start=0))
        tally = given.variable("tally", lang.Variable(start=lang.array([0, 1]), shown=True))
        model = lang.Physics(
            space=space,
            controls=[lang.Family("u", 2)],
            variables=given.variables,
            hamiltonian=u[0] * q.x + hidden * q.z,
            dissipators=[lang.Dissipator(q.a, warmth)],
            initial_state=0.6 * q.ket(0) + 0.8 * q.ket(1),
            observables={"x": q.x},
        )
        # The leak shows only from the second step on.
        assigned = {"tally": tally + m * u + leaks * secret, "secret": hidden}
        return lang.Task(
            model=model,
            random=given.random,
            variables=given.variables,
            step=[
                lang.MeasureStage(measure=q.z, name="m"),
                lang.SetStage(set=assigned | {"warmth": warmth + 0.3 * m + 0.1}),
                lang.GateStage(gate=lang.expm(0.4j * tally[1] * q.y)),
                lang.EvolveStage(evolve=0.5),
            ],
            horizon=3,
            dt=0.5,
            action_bound=1,
            reward=lang.Reward(
                gain=lang.measured("x") * warmth, step=lang.sum(tally - lang.earlier(tally))
            ),
        )

    return lambda: lang.build("warming", define, {})


def statuses(make, *names):
    results = testing.run(make, names or None, profile=QUICK)
    return {result.property.name: result.status for result in results}


def test_the_reference_follows_variables():
    names = [
        "shapes",
        "variables",
        "shown",
        "propagator",
        "gains",
        "record-mode",
        "total-probability",
    ]
    assert statuses(warming(), *names) == dict.fromkeys(names, "passed")
    assert statuses(warming(), "time-mode") == {"time-mode": "skipped"}


@pytest.mark.slow
def test_every_property_holds():
    testing.check(warming(), profile=QUICK)


def test_a_variable_that_leaks_a_hidden_draw_is_found(monkeypatch):
    with pytest.raises(ValueError, match="hidden draw hidden through secret"):
        warming(leaks=True)()
    monkeypatch.setattr(rules, "boundary_faults", lambda task, faults: None)
    assert statuses(warming(leaks=True), "shown") == {"shown": "failed"}


def test_a_variable_that_is_not_clipped_is_found(monkeypatch):
    monkeypatch.setattr(variables, "clip", lambda value, low, high: abs(value))
    assert statuses(warming(), "variables") == {"variables": "failed"}


def test_a_stage_that_reads_a_stale_entry_is_found(monkeypatch):
    def stale(found, _, values, *__):
        return found if len(values) > 1 else {k: v for k, v in found.items() if "[" not in k.name}

    after(monkeypatch, variables.Binder, "bindings", stale)
    assert statuses(warming(), "propagator") == {"propagator": "failed"}
