"""What YAML, Python's parser and the templates would get wrong by default."""

import json
import sys
from pathlib import Path

import jinja2
import numpy as np
import pytest
import yaml

import qenvs
from qenvs_gen import SpecError
from qenvs_gen.emit.render import environment
from qenvs_gen.syntax import reading
from qenvs_gen.syntax.printer import literal
from tests.generator.specimens import PATH, assert_says, body, refused, task
from tests.support import built, cli, write_spec

DOUBLING = "\nf0(x): x + 1" + "".join(f"\nf{k + 1}(x): f{k}(x) + f{k}(x)" for k in range(40))
NAMED = "{q: {levels: [g, e]}}"
FRAME = "{w: 1, frame: {default: lab, choices: [lab, rotating]}}"
ALIASES = "\n- &a0 [x, x]" + "".join(f"\n- &a{k + 1} [{f'*a{k}, ' * 9}]" for k in range(9))
MERGES = "\n- &a0 {x: y}" + "".join(f"\n- &a{k + 1} {{<<: [*a{k}, *a{k}]}}" for k in range(40))
ANCHORS = "a: &a {x: a, y: a}\nb: &b {z: b, y: b}\nc: &c {<<: *b, w: c, z: c}\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1.0e3", 1000),
        ("-.5", -0.5),
        ("−0.5", -0.5),
        ("010", 10),
        ("2*3^2 + 1", 19),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2^-1", 0.5),
        pytest.param(" + ".join(["0.5"] * 600), 300, id="600 terms"),
    ],
)
def test_numbers_mean_what_they_say(tmp_path, text, value):
    task_id = built(tmp_path, body(parameters=f"\nw: {text}", dt="1e-6*(1001 + w)"))
    assert qenvs.make(task_id).dt == pytest.approx(1e-6 * (1001 + value), rel=1e-12)


def test_a_hamiltonian_of_600_terms_works(tmp_path):
    terms = " + ".join(["u*q.x/600"] * 600)
    env = qenvs.make(built(tmp_path, body(hamiltonian=terms)))
    assert float(env.rollout(np.ones((4, 1)))[1].sum()) == pytest.approx(np.sin(1) ** 2)


def test_yamls_words_for_truth_are_level_names(tmp_path):
    text = body(
        systems="{q: {levels: [no, on, off]}}",
        hamiltonian="u*plus_hc(q.op('no', 'off'))",
        observables=None,
        target="{state: ket(2)}",
    )
    env = qenvs.make(built(tmp_path, text))
    assert float(env.rollout(np.ones((4, 1)))[1].sum()) == pytest.approx(np.sin(1) ** 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_ends_keep_positions(tmp_path, encoding):
    file = write_spec(tmp_path, PATH, "")
    file.write_bytes(task(dt="π*nope").replace("\n", "\r\n").encode(encoding))
    (found,) = json.loads(cli("check", file, "--json").stdout)["diagnostics"]
    assert (found["line"], found["column"], found["text"]) == (13, 7, "dt: π*nope")


def test_text_from_a_web_page_builds_or_names_its_fence(tmp_path):
    assert qenvs.make(built(tmp_path, body().replace(" ", "\u00a0"))).dt == 0.25
    (message,) = refused(tmp_path, {PATH: f"§```yaml\n{task()}```"})
    assert "code fence" in message


def parsed(text):
    return reading.parse(text.encode(), Path("spec.yaml"))


@pytest.mark.parametrize(
    "text",
    [
        "{<<: [*a, *b]}",
        "{y: own, <<: [*c, *a, {v: inline}], k: own}",
        "{<<: {<<: [*b, *c]}}",
        "{<<: []}",
        "{'<<': *a, <<: *b}",
    ],
)
def test_merges_mean_what_they_mean_to_pyyaml(text):
    text = f"{ANCHORS}d: {text}"
    assert json.dumps(parsed(text).to_json()) == json.dumps(yaml.safe_load(text))


def test_every_merge_key_counts_and_a_merged_value_keeps_its_position():
    merged = parsed(ANCHORS + "d: {<<: *a, <<: *b}").get("d")
    assert merged.to_json() == {"x": "a", "y": "b", "z": "b"}
    assert (merged.get("y").key_at.line, merged.get("y").at.column) == (2, 17)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{<<: [*a, x]}", "4:14: error: `<<` merges a mapping"),
        ("{<<: *a, x: 1, x: 2}", "`x` is given twice"),
        ("{<<: {k: 1, k: 2}}", "`k` is given twice"),
    ],
)
def test_a_faulty_merge_is_refused(text, message):
    with pytest.raises(SpecError, match=message):
        parsed(f"{ANCHORS}d: {text}")


def test_pyyamls_own_loader_is_left_alone(tmp_path):
    built(tmp_path, body())
    assert yaml.safe_load("[no, 010, 1e-3]") == [False, 8, "1e-3"]


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"dt": "§0,1"}, "decimal comma"),
        ({"parameters": "{w: 0,§1}"}, "decimal comma"),
        ({"dt": "1§:30"}, "colon"),
        ({"parameters": "\nw: 1\n§w: 2"}, "lines 5 and 6"),
        ({"dissipators": "[{operator: §q.op(0, 1), rate: w}]"}, "in quotes"),
        ({"target": "\ngate: gates.X\nsubspace: [§ket(0, 1)]"}, "in quotes"),
        ({"initial_state": "|§0>"}, "ket(0)"),
        ({"initial_state": "'§|0>'"}, "ket(0)"),
        ({"dissipators": "[{operator: s§[0].a, rate: w}]"}, "in quotes"),
        ({"dt": "§\t0.1"}, "use spaces"),
        ({"dt": "§pi."}, "sign at its end"),
        ({"§description": "", "description": None}, "must be text"),
        ({"dt": "§2pi"}, "2*pi"),
        ({"dt": "2 §pi"}, "2*pi"),
        ({"hamiltonian": "u*q.a§†"}, "dag(A)"),
        ({"hamiltonian": "u*q.x + §lambda*q.z"}, "lam or λ"),
        ({"parameters": "{w: 1, §lambda: 2}"}, "lambda_"),
        ({"hamiltonian": "u*§sigmax()"}, "q.x"),
        ({"dt": "§.nan"}, "not finite"),
        ({"dt": "-§.inf"}, "not finite"),
        ({"horizon": "§2.5"}, "whole number"),
        ({"horizon": "§true"}, "not `true`"),
        ({"parameters": "{w: {default: 1, type: §flaot}}"}, "float, int, bool"),
        ({"parameters": "{w: 1, §shots: 2}"}, "Choose another name"),
        ({"systems": NAMED, "hamiltonian": "u*q.x + q.proj(§e)"}, "quotes: 'e'"),
        (
            {"systems": NAMED, "parameters": "{w: 1, g: 1}", "initial_state": "ket(§g)"},
            "quotes: 'g'",
        ),
        ({"parameters": FRAME, "dt": "1 if frame == §lab else 2"}, "quotes: 'lab'"),
        ({"dt": "§open('file')"}, "Unknown name `open`"),
        ({"dt": "§q.__class__"}, "no `.__class__`"),
    ],
    ids=str,
)
def test_a_slip_is_located_and_put_right(tmp_path, changes, advice):
    (message,) = refused(tmp_path, {PATH: task(**changes)})
    assert advice in message


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"references": ALIASES}, "20,000"),
        ({"references": "&a [*a]"}, "50 levels"),
        ({"references": MERGES}, "20,000"),
        ({"references": "&a {<<: *a}"}, "50 levels"),
        ({"references": "[" * 5000}, "50 levels"),
        ({"description": "x" * 500_001}, "500,000 bytes"),
        ({"dt": "9^9^9"}, "1e308"),
        ({"dt": "-" * 5000 + "1"}, "50 levels"),
        ({"dt": "+".join("1" * 5000)}, "1,000 terms"),
        ({"dt": "sum(range(10^9))"}, "100,000"),
        ({"dt": "sum([1] * 10^9)"}, "100,000"),
        ({"hamiltonian": "u*q.x^(10^9)"}, "1,000"),
        ({"systems": "{q: {levels: 2}, s: {levels: 3, count: 60}}"}, "262,144"),
        ({"systems": "{q: {levels: 2}, s: {levels: 2, count: 2049}}"}, "2,048"),
        ({"systems": "{q: {levels: 10^9}}"}, "262,144"),
        ({"horizon": "10^12"}, "10,000,000"),
        ({"let": DOUBLING, "dt": "f40(1)"}, "1,000,000 steps"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_too_large_is_refused_at_a_stated_limit(tmp_path, changes, limit):
    result = cli("check", write_spec(tmp_path, PATH, task(**changes)))
    assert result.exit_code == 1 and len(result.stderr) < 1000
    assert_says(result.stderr, "Flip-v0.yaml:", "limit", limit, "1 error.")


@pytest.mark.parametrize("content", [b"", b"\xff\x00\xfe", b"- 1", b"text", b"a: 1\n---\nb: 2"])
def test_a_file_that_is_no_spec_is_refused(tmp_path, content):
    file = write_spec(tmp_path, PATH, "")
    file.write_bytes(content)
    result = cli("check", file)
    assert result.exit_code == 1 and "Flip-v0.yaml:" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        '"""; raise SystemExit #',
        "C:\\new\\x\\",
        "{{ 1 + 1 }} {% x %}",
        "a\n# imports\nb",
        "\0\r'😀\"",
    ],
)
def test_text_stays_text(tmp_path, text):
    quoted = json.dumps(text, ensure_ascii=False)
    changes = {
        "parameters": f"{{w: {{default: 1, unit: {quoted}, description: {quoted}}}}}",
        "require": f"[{{that: w > 0, message: {quoted}}}]",
    }
    task_id = built(tmp_path, body(description=quoted, references=f"[{quoted}]", **changes))
    spec = qenvs.registry[task_id]
    assert (spec.description, *spec.references) == (text, text)
    with pytest.raises(ValueError) as refusal:
        qenvs.make(task_id, w=-1)
    assert text in str(refusal.value)


NAMES = "self cls jnp µ ϕ sum given space model Task float _ __x __class__ arguments id where H"


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("role", ["parameter", "system", "control"])
def test_an_awkward_name_works(tmp_path, role, name):
    w, q, u = {"parameter": (name, "q", "u"), "system": ("w", name, "u")}.get(
        role, ("w", "q", name)
    )
    text = body(
        parameters=f"{{{w}: 1}}",
        systems=f"{{{q}: {{levels: 2}}}}",
        controls=f"[{u}]",
        hamiltonian=f"{w}*{u}*{q}.x",
        observables=None,
    )
    drive = qenvs.make(built(tmp_path, text), **{w: 3}).task.model.whole_hamiltonian
    assert drive.at(dict.fromkeys(drive.symbols, 2.0)).toarray().tolist() == [[0, 6], [6, 0]]


def test_templates_refuse_what_they_cannot_write():
    with pytest.raises(jinja2.UndefinedError):
        environment().from_string("{{ missing }}").render()
    with pytest.raises(ValueError, match="no literal"):
        literal([2 * sys.float_info.max])
