"""Damage of any kind. The result may still be a valid spec."""

# ruff: noqa: SIM905
import re

from hypothesis import strategies as st

from tests.generator.corrupt_specs.seeds import SEEDS, TOKEN, Damaged, quoted

_NUMBERS = "0 1 2 3 -1 -3 0.5 2.5 1j 0j 60 1e-320 1e-30 1e30 1e308 -1e308 10^9 10^30 9^9^9".split()
_OPERANDS = [
    *_NUMBERS,
    *"None True False 'g' '' [] [0] [0,1] [[]] [None] ['g'] [[1,0],[0]] [1j] range(0)".split(),
    *"range(3) range(10^9) t dt horizon duration action_bound pi previous fidelity gates".split(),
    *"ket(0) dag(ket(0)) dm(ket(0)) [ket(0)] gates.X gates.CZ [gates.X] diag([1,2,3])".split(),
    *["(t > 0)", "(1 if t else None)", "[k for k in range(2)]", "9" * 400, "(1e308 + 1e308j)"],
]
_FUNCTIONS = "sqrt exp log sin tan tanh asin abs min max sum prod range dag plus_hc expm".split()
_FUNCTIONS += "matrix diag kron tensor unit dm gibbs eigenstate ket".split()
_MEMBERS = "a n x jz jp proj op ket coherent thermal X dag".split()
_OPERATORS = [*"+ - * / // % ^ < == != and or".split(), "if t else", "if 0 else"]
_SIGNS = [*"()[]{},.:;=@|&~!?#$'\"\\†⊗²−µ", "is", "not", "for", "in", "if", "lambda", ":="]
_YAML_VALUES = [
    *["", "~", "true", "no", "text", "''", "[]", "{}", "[[]]", "[{}]", "[~]", "[1, 1]", "[a, b]"],
    *["{a: 1}", "{a: {b: 1}}", "{a: []}", "{default: 1}", "{file: none.json}", '{file: "\\0"}'],
    *[".nan", "-.inf", "010", "0x10", "1:30", "0,1", "2026-01-01", "*lost", "&a [*a]", "|", ">"],
    *["!!binary x", "!!set {a}", "!own 1", '"\\0"', '"\\ud800"', '"\\U7fffffff"', '"a\\nb"'],
    *['\'"""\'', "'{{ x }}'", "'\\'", "{<<: 1}", "{<<: {a: 1}}", "{[a]: 1}", "9" * 5000],
]
_KEYS = "self t pi dt duration ket space given model define shots range sum None class".split()
_KEYS += ["__x", "_", "1", "''", "a b", "µ", "f()", "f(t)", "f(x, x)", "p{k}", "p{", "p{}", "<<"]
_CHARACTERS = [*_SIGNS, *" \t\n\r\0\x0c\x85\u2028\ufeff\u00a0-*%>`09e_é𝜔", "\n---\n", ": ", "- "]


def _operands(seed):
    atoms = st.sampled_from(_OPERANDS) | st.sampled_from(_NUMBERS) | st.sampled_from(seed.names)
    # What the spec already says is of the right size and in scope more often than not.
    whole = st.sampled_from(seed.expressions).map(lambda entry: f"({entry.node.value.strip()})")
    return atoms | whole


@st.composite
def _spoilt(draw, seed, text):
    """`text` with something else in place of, or around, one token or all of it."""
    tokens = [match.span() for match in TOKEN.finditer(text)]
    operands = [(a, b) for a, b in tokens if text[b - 1].isalnum() and text[a:b] != "in"]
    start, end = draw(st.just((0, len(text))) | st.sampled_from(operands or tokens))
    old, new = f"({text[start:end].strip()})", draw(_operands(seed))
    one, other = draw(st.permutations([old, new]))
    match draw(st.sampled_from(["swap", "swap", "combine", "combine", "call", "part", "sign"])):
        case "combine":
            new = f"({one} {draw(st.sampled_from(_OPERATORS))} {other})"
        case "call":
            arguments = draw(st.sampled_from([old, old, f"[{old}]", f"{one}, {other}", ""]))
            new = f"{draw(st.sampled_from(_FUNCTIONS))}({arguments})"
        case "part":
            member = f"{old}.{draw(st.sampled_from(_MEMBERS))}"
            forms = [f"{one}[{other}]", f"[{one} for k in {other}]", f"-{old}", f"(not {old})"]
            new = draw(st.sampled_from([*forms, member, f"{member}({new})"]))
        case "sign":
            start, end = draw(st.sampled_from(tokens))
            sign = draw(st.sampled_from(["", *_SIGNS, *_OPERATORS]))
            new = f" {sign} " + text[start:end] * draw(st.booleans())
    return text[:start] + new + text[end:]


@st.composite
def _expression_damage(draw, seed):
    node = draw(st.sampled_from(seed.expressions)).node
    return seed.replacing(node, quoted(draw(_spoilt(seed, node.value))))


@st.composite
def _value_damage(draw, seed):
    moved = st.sampled_from(seed.entries).map(lambda e: seed.text[slice(*seed.span(e.node))])
    new = draw(st.sampled_from(_YAML_VALUES) | st.sampled_from(_NUMBERS) | moved)
    return seed.replacing(draw(st.sampled_from(seed.entries)).node, new)


@st.composite
def _name_damage(draw, seed):
    """Another name for one key, or for every use of a name."""
    keys = [entry.key for entry in seed.entries if entry.key]
    new = draw(st.sampled_from(_KEYS) | st.sampled_from([key.value for key in keys]))
    if draw(st.booleans()):
        return seed.replacing(draw(st.sampled_from(keys)), new)
    return re.sub(rf"(?<![\w.]){draw(st.sampled_from(seed.names))}\b", new, seed.text)


@st.composite
def _line_damage(draw, seed):
    lines = seed.text.splitlines(keepends=True)
    places = st.sampled_from(range(len(lines)))
    for _ in range(draw(st.integers(1, 3))):
        here, there = draw(places), draw(places)
        match draw(st.sampled_from(["delete", "copy", "swap", "indent"])):
            case "delete":
                lines[here] = ""
            case "copy":
                lines[there] += lines[here]
            case "swap":
                lines[here], lines[there] = lines[there], lines[here]
            case "indent":
                lines[here] = " " * draw(st.integers(0, 8)) + lines[here].lstrip(" ")
    return "".join(lines)


@st.composite
def _character_damage(draw, seed):
    start = draw(st.sampled_from(range(len(seed.text))))
    end = start + draw(st.sampled_from([0, 0, 1, 1, 5, len(seed.text)]))
    return seed.text[:start] + draw(st.sampled_from(["", *_CHARACTERS])) + seed.text[end:]


@st.composite
def _byte_damage(draw, seed):
    text = seed.text.replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    start = draw(st.sampled_from(range(len(content))))
    return content[:start] + draw(st.binary(max_size=3)) + content[start + 1 :]


@st.composite
def damaged_specs(draw):
    seed = draw(st.sampled_from(SEEDS))
    # Damage to the text seldom gets past the YAML parser, so it has the smaller share.
    kinds = [_expression_damage] * 7 + [_value_damage, _name_damage] * 2
    kinds += [_line_damage, _character_damage, _byte_damage]
    content = draw(draw(st.sampled_from(kinds))(seed))
    return Damaged(seed, content if isinstance(content, bytes) else content.encode())
