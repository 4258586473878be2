"""Faults of draws and drifts: each once, at its place."""

import pytest

from tests.generator.specimens import PATH, assert_says, model, refused, task
from tests.support import cli, write_spec
from tests.work import at_most

DRAWN = {"random": "{r: {between: [1, 2]}}"}
SPREAD = {"parameters": "{w: {default: 1, spread: 1}}"}


def drawn(name, cause, **changes):
    return pytest.param(DRAWN | changes, cause, id=name)


def form(name, cause, text):
    return pytest.param({"random": f"{{r: {text}}}"}, cause, id=name)


def drift(name, cause, text, **changes):
    noise = {"noise": f"{{parameters: {{w: {text}}}}}"}
    return pytest.param(SPREAD | noise | changes, cause, id=name)


CASES = [
    form("no form", "needs one of the keys", "§{shown: true}"),
    form("two forms", "one form", "{between: [0, 1], §normal: 1}"),
    form("lone weights", "one form", "{normal: 1, §weights: [1]}"),
    form("shown", "true or false", "{normal: 1, shown: §w}"),
    form("ends", "low at most high", "{between: §[1, 0]}"),
    form("three ends", "3 entries", "{between: §[0, 1, 2]}"),
    form("width", "cannot be negative", "{normal: §-w}"),
    form("operator", "real, finite", "{choice: §[1, q.x]}"),
    form("weights", "2 choices, but 1 weights", "{choice: §[1, 2], weights: [1]}"),
    form("no system", "lists systems", "{haar_ket: §[w]}"),
    form("system twice", "twice", "{haar_ket: §[q, q]}"),
    form("large unitary", "the limit is", "{haar_unitary: §10^9}"),
    form("long choice", "the limit is", "{choice: §range(10^5)}"),
    form("itself", "only the draws before it", "{normal: §r}"),
    form("later draw", "only the draws before it", "{normal: §s}, s: {choice: [1]}"),
    form("drawn size", "A size", "{choice: [2]}, s: {haar_unitary: §r}"),
    form("drawn width", "cannot be negative", "{between: [-1, 1]}, s: {normal: §r}"),
    form("name of a parameter", "already declared", "{normal: 1}, §w: {normal: 1}"),
    drawn("model", "Move it to the model", hamiltonian="u * q.x + §r * q.z"),
    drawn("horizon", "`horizon` is the same", horizon="§r"),
    drawn("dt", "`dt` is the same", dt="0.1 * §r"),
    drawn("bound", "`action_bound` is the same", action_bound="§r"),
    drawn("limit", "limit", actions="{u: {min: 0, max: §r}}"),
    drawn("history", "layout", observation="{mode: record, history: §r}"),
    drawn("pulse", "A pulse", reference_pulse="{u: §r}"),
    drawn("policy", "shown: true", reference_policy="{actions: {u: §r}}"),
    drawn("check", "means", checks="[{name: A, pulse: {u: 0}, expect: {z: §r}}]"),
    drawn("no noise", "no `noise`", checks="[{name: A, pulse: {}, noise: §true, expect: {z: 0}}]"),
    drawn("state", "not normalised", target="{state: §r * ket(1)}"),
    drawn("outcome", "already declared", step="[evolve: dt, {measure: q.z, as: §r}]"),
    drift("drawn noise", "same distribution", "{normal: §r}", **DRAWN),
    drift("drawn spectrum", "same distribution", "{spectrum: §r / f, band: [1, 2]}", **DRAWN),
    drift("time", "above 0", "§{normal: 1, correlation_time: 0}"),
    drift("uniform drift", "one form", "{uniform: 1, §correlation_time: 1}"),
    drift("f in the band", "`f`", "{spectrum: 1, band: [0, §f]}"),
    drift("band", "f0 < f1", "§{spectrum: 1, band: [2, 1]}"),
    drift("pole", "finite", "§{spectrum: 1 / f, band: [0, 1]}"),
    drift("negative density", "negative", "§{spectrum: 1 - f, band: [0, 2]}"),
    drift("name in a spectrum", "`nope`", "{spectrum: §nope / f, band: [1, 2]}"),
    drawn("no rate", "lacks the key `rate`", **SPREAD, noise="{parameters: {§w: {telegraph: 1}}}"),
    drawn("control", "can drift", noise="{controls: {offset: {normal: 1, §correlation_time: 1}}}"),
]


@pytest.mark.parametrize(("changes", "cause"), CASES)
def test_a_fault_is_located_and_explained(tmp_path, changes, cause):
    (message,) = refused(tmp_path, {PATH: task(**changes)})
    assert_says(message, cause)


def test_a_draw_is_followed_through_the_lets_of_a_shared_model(tmp_path):
    lets = "{twice: 2 * r, plus(x): x + twice, hides(r): r + 1}"
    shared = model(random="{r: {normal: 1}, s: {normal: r^2, shown: true}}", let=lets)
    policy = "\nactions:\n  u: s + hides(1) + §plus(1)"
    files = {"models/Qubit-v0.yaml": shared, PATH: task(model="Qubit-v0", reference_policy=policy)}
    (message,) = refused(tmp_path, files)
    assert_says(message, "It reads `r`", "shown: true")


def test_a_size_and_a_default_read_no_draw(tmp_path):
    changes = {"parameters": "{w: §r}", "systems": "{q: {levels: §r}}"}
    shared = model(**changes, random="{r: {choice: [2]}}")
    first, second = refused(tmp_path, {"models/Qubit-v0.yaml": shared})
    assert "only parameters" in first and "A size" in second


def test_too_many_draws_are_refused_quickly(tmp_path):
    draws = (f"\n{'§' * (k == 256)}r{k}: {{normal: 1}}" for k in range(300))
    with at_most(50_000_000):
        (message,) = refused(tmp_path, {PATH: task(random="".join(draws))})
    assert_says(message, "the limit is 256")


def test_a_specs_own_f_hides_the_frequency_with_a_warning(tmp_path):
    changes = {"parameters": "{w: {default: 1, spread: 1}, f: 0}"}
    write_spec(
        tmp_path, PATH, task(**changes, noise="{parameters: {w: {spectrum: 1 / f, band: [1, 2]}}}")
    )
    result = cli("check", "--specs", tmp_path / "specs")
    assert_says(result.stderr, "warning: `f` here is the one declared at", "divides by zero")
