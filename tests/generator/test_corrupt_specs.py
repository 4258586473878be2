"""A damaged spec ends in located errors or in code that runs, never in a traceback or a hang."""

import functools

import hypothesis
import pytest
from hypothesis import HealthCheck, Phase, given, settings

from tests.generator.corrupt_specs.any_damage import damaged_specs
from tests.generator.corrupt_specs.outcome import errors_of
from tests.generator.corrupt_specs.remembered import remember
from tests.generator.corrupt_specs.seeds import SEEDS, Damaged
from tests.generator.corrupt_specs.sure_damage import SURE_KINDS, all_wrong_specs, wrong_specs
from tests.generator.specimens import PATH, assert_says, task
from tests.work import unless_it_hangs


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def assert_reported(wrong):
    errors = errors_of(wrong.files)
    assert any(map(wrong.is_reported_by, errors)), (wrong, [str(error) for error in errors])


@functools.cache  # different damage often gives the same file
def try_once(damaged):
    errors_of(damaged.files)


def only_error(text):
    (error,) = errors_of({PATH: text if isinstance(text, bytes) else text.encode()})
    return error


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if "tasks" in seed.path], ids=repr)
def test_the_undamaged_specs_are_valid(seed):
    assert not errors_of(Damaged(seed, seed.text.encode()).files)


@seeded(50)
@given(damaged_specs())
def test_any_damage_gives_located_errors_or_code_that_runs(damaged):
    errors_of(damaged.files)


@pytest.mark.slow
@pytest.mark.parametrize("thousand", range(20))
def test_twenty_thousand_damaged_specs(thousand, monkeypatch):
    remember(monkeypatch)

    @hypothesis.seed(thousand)
    @settings(seeded(1000), phases=[Phase.generate])
    @given(damaged_specs())
    def check(damaged):
        try_once(damaged)

    check()


def test_a_hang_is_told_by_its_work_and_not_by_its_time():
    def count_to(end):
        reached = 0
        while reached != end:
            reached += 1
        return reached

    assert unless_it_hangs(lambda: count_to(300_000), 10**7, uncounted=1e-3) == 300_000
    with pytest.raises(pytest.fail.Exception, match="hangs"):
        unless_it_hangs(lambda: count_to(-1), 10**4, uncounted=1e-3)


@pytest.mark.parametrize("kind", SURE_KINDS)
def test_sure_damage_is_reported_at_its_place(kind):
    seeded(5)(given(wrong_specs(kind))(assert_reported))()


@pytest.mark.slow
@pytest.mark.parametrize("kind", SURE_KINDS)
def test_all_sure_damage_is_reported_at_its_place(kind, monkeypatch):
    remember(monkeypatch)
    specs = all_wrong_specs(kind)
    assert specs
    for wrong in specs:
        assert_reported(wrong)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_a_place_is_the_same_in_every_encoding(encoding, line_break):
    text = task(hamiltonian=">\nu*q.x\n+ nope").replace("\n", line_break)
    at = only_error(text.encode(encoding)).at
    assert (at.line, at.column, at.text) == (9, 7, "    + nope")
    at = only_error(text.replace("nope", "ωω\0").encode(encoding)).at
    assert (at.line, at.column) == (9, 9)


def test_a_broken_character_is_located():
    error = only_error("spec: 1\nid: Ċ".encode("utf-16") + b"x")
    assert (error.at.line, error.at.column) == (2, 6)
    assert_says(error.message, "not plain text")


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("description", '"\\U7fffffff"', "out of range"),
        ("description", '"\\Uffffffff"', "out of range"),
        ("dt", "9" * 5000, "not finite"),
        ("dt", "ket(1) % 4", "real number is needed here, not a ket"),
        ("dt", "1 // 1j", "real number is needed here, not 1j"),
        ("dt", "1 if w < 1j else 2", "real number is needed here, not 1j"),
        ("dt", "min(1, 1j)", "real number is needed here, not 1j"),
        ("dt", "1 + range(2)", "Cannot calculate with a list"),
        ("dt", "-None", "calculates with None"),
        ("dt", "sum([1, None])", "calculates with None"),
        ("dt", "prod(['a', 10^12])", "Cannot calculate with text"),
        ("dt", "prod([[0], 10^12])", "the limit is"),
        ("dt", "prod([10^300]*100000)", "too large"),
        ("dt", "matrix([[0]*100000]*100000)", "more than the limit"),
        ("dt", "1 if [[[0]*1000]*1000]*1000 == [[[0]*1000]*1000]*1000 else 2", "than the limit"),
        ("hamiltonian", "u*2^q.x", "expm(A)"),
        ("hamiltonian", "(1 and u).x", "Only systems have members"),
        ("observables", "{'': q.z}", "is not a name"),
        ("actions", "{u: {values: w}}", "values of u must be a list"),
        ("reference_pulse", "{u: range(3)}", "an expression in t, or 4 numbers"),
    ],
    ids=lambda value: value[:24],
)
def test_a_cause_is_told_in_the_words_of_the_language(key, text, cause):
    error = only_error(task(**{key: text}))
    assert error.at.text.strip().startswith(f"{key}:")
    assert_says(error.message, cause)


@pytest.mark.parametrize(
    ("gate", "cause"), [("r.n", "acts on 100,000 states"), ("diag([1]*4000)", "kets have")]
)
def test_a_gate_too_large_to_hold_is_refused(gate, cause):
    systems = "{q: {levels: 2}, r: {levels: 100000}}"
    text = task(systems=systems, initial_state=None, target=f"\ngate: {gate}")
    assert_says(only_error(text).message, cause, "the limit is")


def test_an_endless_family_is_refused():
    text = task(observables="\np{k}:\n  for: k in range(100000)\n  operator: 1")
    assert_says(only_error(text).message, "more than the limit")


def test_an_empty_control_name_is_refused():
    errors = errors_of({PATH: task(controls="[u, '']").encode()})
    assert_says(errors[0].message, "is not a name")


@pytest.mark.parametrize("key", ["dt", "action_bound"])
def test_a_step_that_overflows_is_refused(key):
    assert_says(only_error(task(**{key: "1e308"})).message, "too large")


@pytest.mark.parametrize(
    "changes",
    [{"action_bound": "1e100"}, {"parameters": "{w: {default: 1, max: 2 + 0j, spread: 1}}"}],
)
def test_odd_but_valid_limits_work(changes):
    assert not errors_of({PATH: task(**changes).encode()})


def test_a_message_shortens_a_very_long_word():
    error = only_error(task(hamiltonian="u * q.x + " + "n" * 3000))
    assert "Unknown name" in error.message and len(error.message) < 400
