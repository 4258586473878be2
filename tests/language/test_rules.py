"""The rules of physics hold over the whole range of the controls, the time and the draws."""

import re

import jax
import numpy as np
import pytest

import qenvs
import qenvs_gen
from qenvs import language
from qenvs.distributions import Uniform
from qenvs.expressions.deferred import TIME, Symbol, apply, symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.intervals import enclosures
from qenvs.expressions.smoothness import fit
from qenvs.operators import scalars
from qenvs.wrappers import ParameterRandomization
from tests.language.specimens import KEY, qubit, qubit_file
from tests.support import cli

DRAWN = {"d": {"default": -1, "spread": 1}}


def decaying(rate):
    return {"dissipators": [{"operator": "q.a", "rate": rate}], "initial_state": "ket(1)"}


def refusal(folder, task="{}", model="{}"):
    with pytest.raises(qenvs_gen.SpecError) as caught:
        qenvs_gen.load(qubit_file(folder, task, model))
    return str(caught.value)


def final(env, u, key=KEY):
    return env.info(env.rollout(np.full((env.horizon, 1), u), key)[0])


@pytest.mark.parametrize(
    ("model", "cause", "point", "within"),
    [
        (decaying("-5 if abs(u - 1.234) < 1e-9 else t"), "negative", {"u": 1.234}, 1e-9),
        (decaying("-1 if u == 1.234 else 1"), "negative", {"u": 1.234}, 0),
        (
            decaying("1 - 2 * exp(-((t - 0.3371) / 1e-7)^2 - ((u - 0.77) / 1e-6)^2)"),
            "negative",
            {"t": 0.3371, "u": 0.77},
            1e-6,
        ),
        (decaying("(u - 0.3)^2 - 1e-8"), "negative", {"u": 0.3}, 1e-4),
        (decaying("1 / (u^2 - 2)^2 if u > 0 else 1"), "not finite", {"u": 2**0.5}, 1e-7),
        ({"hamiltonian": "sqrt(abs(t - 0.9) - 1e-6) * u * q.x"}, "not finite", {"t": 0.9}, 1e-6),
        (
            {"hamiltonian": "u * q.x + 1j * exp(-((u - 1.2) / 1e-6)^2) * q.z"},
            "not Hermitian",
            {"u": 1.2},
            1e-5,
        ),
        (
            {"hamiltonian": "plus_hc(expm(1j * u * q.y)) + (q.a if abs(t - 0.2) < 1e-6 else 0)"},
            "not Hermitian",
            {"t": 0.2},
            1e-6,
        ),
    ],
)
def test_a_narrow_violation_is_refused_with_a_point(tmp_path, model, cause, point, within):
    message = refusal(tmp_path, model=model).splitlines()[0]
    shown = {n: float(x) for n, x in re.findall(r"(\w) = (-?[\d.]*\d(?:e-?\d+)?)", message)}
    assert cause in message
    assert {name: shown[name] for name in point} == pytest.approx(point, abs=within)


@pytest.mark.parametrize(
    ("rate", "u", "area"),
    [
        ("1 - t / duration", 0, 0.75),
        ("u^2 - 2*u*t + t^2", 1, (1 + 0.5**3) / 3),
        ("sin(u)^2 / u^2 if u != 0 else 1", 0, 1.5),
    ],
)
def test_a_rate_that_only_touches_zero_or_a_gap_is_right(tmp_path, rate, u, area):
    env = qenvs.make(qubit(tmp_path, model=decaying(rate) | {"hamiltonian": "u * q.z"}))
    assert final(env, u)["fidelity"] == pytest.approx(np.exp(-area), abs=1e-11)


def test_a_discrete_control_is_held_to_its_values_alone(tmp_path):
    model = decaying("u * (u - 1) + 1 / (u - 0.5)^2") | {"hamiltonian": "u * q.z"}
    env = qenvs.make(qubit(tmp_path, {"actions": {"u": {"values": [0, 1]}}}, model))
    assert final(env, 1)["fidelity"] == pytest.approx(np.exp(-6), abs=1e-11)


def test_what_stays_undecided_is_guarded(tmp_path):
    """Bounds cannot see through a function of a matrix, so its narrow dip is met only in play."""
    dip = "abs(dag(ket(0)) * expm(1j * (u - 1) * q.x) * ket(1)) - 1e-6"
    env = qenvs.make(qubit(tmp_path, model=decaying(dip)))
    assert 0 < final(env, 0.5)["fidelity"] < 1
    with pytest.raises(Exception, match="rate cannot be negative"):
        jax.block_until_ready(final(env, 1.0))


@pytest.mark.parametrize(
    "term",
    [
        "abs(sqrt(d)) * q.z",
        "plus_hc(sqrt(d) * q.a)",
        "abs(d^0.3) * q.z",
        "abs((-1)^(d / 2)) * q.z",
        "(q.z if d < 0 else log(d) * q.z)",
    ],
)
def test_a_drawn_parameter_gives_what_its_value_gives(tmp_path, term):
    model = {"parameters": DRAWN, "hamiltonian": f"u * q.x / 2 + {term}"}
    task = qubit(tmp_path, {"noise": {"parameters": {"d": {"uniform": 1e-12}}}}, model)
    # Each term has size 1 and is perpendicular to the drive, so the qubit turns by 3 √2.
    expected = np.sin(1.5 * 2**0.5) ** 2 / (1 if "q.a" in term else 2)
    assert final(qenvs.make(task), 2)["fidelity"] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    "model",
    [
        decaying("abs(d + 0.9) - 1e-3"),
        {"hamiltonian": "u * q.x + sqrt(abs(d + 0.9) - 1e-3) * q.z"},
        {"require": [{"that": "abs(d + 0.9) > 1e-3", "message": "Keep off the resonance."}]},
    ],
)
def test_a_draw_is_held_to_the_rules_between_its_ends(tmp_path, model):
    env = qenvs.make(qubit(tmp_path, model=model | {"parameters": DRAWN}))
    with pytest.raises(ValueError, match=r"A draw could be invalid.* d = -0\.(9|899)"):
        ParameterRandomization(env, {"d": Uniform(0.5)})


def test_a_draw_may_pass_a_single_pole(tmp_path):
    model = {"parameters": DRAWN, "hamiltonian": "u / d * q.x / 2"}
    env = qenvs.make(qubit(tmp_path, {"noise": {"parameters": {"d": {"normal": 0.2}}}}, model))
    d = env.reset(KEY)[0].offsets["d"] - 1
    assert final(env, 1)["fidelity"] == pytest.approx(np.sin(0.75 / d) ** 2, abs=1e-11)


LADDER = {"hamiltonian": "u * plus_hc(q.a)", "observables": {"n": "q.n"}}
STILL = LADDER | {"hamiltonian": "u * q.n"}


@pytest.mark.parametrize(
    ("task", "model", "cause"),
    [
        ("{}", LADDER | decaying(1) | {"systems": {"q": {"levels": 2001}}}, "real numbers"),
        ("dt: 1e6", LADDER | {"systems": {"q": {"levels": 2000}}}, "Shorten dt"),
        ("{}", decaying(1) | STILL | {"systems": {"q": {"levels": 6000}}}, "An observation"),
        ("observation: {mode: expectations}", "observables: {a: q.z, b: q.z}", "same operator"),
    ],
)
def test_check_refuses_what_make_would(tmp_path, task, model, cause):
    result = cli("check", qubit_file(tmp_path, task, model))
    assert result.exit_code == 1
    assert cause in result.output


def random_value(random, depth):
    if depth == 0:
        leaf = symbol(TIME) if random.random() < 0.7 else symbol(Symbol("control", "u"))
        return random.normal() * leaf + random.normal()
    a, b = (random_value(random, depth - 1) for _ in range(2))
    forms = [
        *(lambda f=f: f(a) for f in (language.sin, language.cos, language.tanh, scalars.abs)),
        *(
            lambda f=f: f(language.sin(a) / 1.1)
            for f in (language.asin, language.acos, language.tan)
        ),
        *(lambda f=f: f(0.01 + a**2) for f in (scalars.sqrt, language.log)),
        lambda: a * b + a**3,
        lambda: a / (0.1 + b * b),
        lambda: (0.1 + a**2) ** language.sin(b),
        lambda: scalars.exp(-(a**2)) + b // 1,
        lambda: scalars.max(a, b) + apply("where", a < b, a, 1),
        lambda: scalars.abs(2 + scalars.exp(1j * a).conjugate()),
        lambda: apply("imag", scalars.sqrt(2 + scalars.exp(1j * a)) * b),
    ]
    return forms[random.integers(len(forms))]()


@pytest.mark.parametrize("seed", range(4))
def test_bounds_and_fits_hold_at_every_point_tried(seed):
    random, u = np.random.default_rng(seed), Symbol("control", "u")
    nodes, checked = np.polynomial.legendre.leggauss(6)[0], np.linspace(-1, 1, 101)
    for _ in range(50):
        value = random_value(random, random.integers(1, 4))
        start, length = random.normal(size=40), 10 ** random.uniform(-2, 0.5, 40)
        ranges = {TIME: (start, start + length), u: (0.3, 0.31)}
        places = np.concatenate([nodes, checked])[:, None]
        times = start + length * (places + 1) / 2
        values = evaluate([value], {TIME: times, u: 0.304})[0] + 0 * times
        span, rounding = enclosures([value], ranges)[value].real, 1e-12 * (1 + abs(values).max(0))
        assert ((span.low - rounding <= values) & (values <= span.high + rounding)).all()
        series = np.polynomial.chebyshev.chebfit(nodes, values[:6], 5)
        miss = abs(np.polynomial.chebyshev.chebval(checked, series).T - values[6:]).max(axis=0)
        found = fit([value], ranges, length, 5)
        assert (miss <= found.miss[0] + rounding).all()
        assert (abs(series) <= found.series[:, 0] + rounding).all()
