"""Parsing an expression with Python's own grammar, and keeping only what the language allows."""

import ast
import cmath
import re
import warnings
from typing import Any

from qenvs_gen.syntax import limits
from qenvs_gen.syntax.diagnostics import SpecError, fault
from qenvs_gen.syntax.reading import CONSTANTS, Node
from qenvs_gen.syntax.tree import Expr, Form

# Signs pasted from a paper, each with only one possible meaning.
_RESPELLED = {"^": "**", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "≤": "<=", "≥": ">="}
_RESPELLED |= {"‘": "'", "’": "'", "“": '"', "”": '"', "\u200b": ""}
_PIECES = re.compile(r"""'[^'\n]*'|"[^"\n]*"|(?P<zeros>(?<![\w.])0+(?=\d))|.""", re.DOTALL)
_SUMS = {ast.Add: "+", ast.Sub: "-"}
_PRODUCTS = {ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
_UNARY = {ast.USub: "-", ast.UAdd: "+", ast.Not: "not"}
_COMPARISONS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: "is",
    ast.IsNot: "is not",
}
_WORDS = r"(?!(if|else|for|in|and|or|not|is)\b)"
_NOT_FINITE = "This number is not finite; give a smaller one."
_NO_COMMENT = "A # inside quotes or a `>` block is not a comment. Move it above the key."
_HINTS = [
    (r"(?i)^\s*[-+]?\.(nan|inf)\s*$", "This number is not finite; give a finite one."),
    (r"\|[^|]*[>⟩]", "Write a basis state as ket(0), and |i><j| as q.op(i, j)."),
    (r"[^\d\s][.;]\s*$", "Remove the sign at its end."),
    (r"†", "Write the adjoint as dag(A), or q.adag."),
    (r"⊗", "Operators of different systems are just multiplied; states join with tensor(a, b)."),
    (r"[²³]", "Write a power as x^2."),
    (r"\blambda\b", "`lambda` is reserved in Python; call it lam or λ."),
    (r"\d:\d", "A colon has no meaning in a number."),
    (r"(?<![\w.])[\d.]+i\b", "Write an imaginary number with j, as in 1j."),
    (r"\d[ '\u00a0\u202f]\d{3}\b", "Write a number without separators, as in 1000."),
    (rf"(?<![\w.])[\d.]+(?![eE][-+]?\d|j\b)\s*{_WORDS}[^\W\d]"
     rf"|\)\s*{_WORDS}\w|\b{_WORDS}\w+ +{_WORDS}\w",
     "Write a product with *, as in 2*pi; a unit goes in `unit:`."),
    (r"(?<![=!<>])=(?!=)", "Compare with ==, and name a value under `let`."),
]  # fmt: skip


def parse(source: Node) -> Expr:
    """The expression in a scalar, or the list of those in a YAML list."""
    if isinstance(source.value, list):
        return Expr("list", None, tuple(map(parse, source.value)), source)
    if isinstance(source.value, dict):
        raise fault(source.at, "An expression is needed here, not a mapping.")
    if source.is_plain and source.value.lower() in CONSTANTS:
        return Expr("literal", CONSTANTS[source.value.lower()], (), source)
    return _Parser(source).parse()


def parse_loop(source: Node) -> tuple[Expr, ...]:
    """The clauses of `i in range(n)`, which may go on as a comprehension's do."""
    loop = _Parser(source, "[0 for ", "]").parse()
    if loop.form != "comprehension":
        raise fault(source.at, "Write a loop as `i in range(n)`.")
    return loop.children[1:]


class _Parser:
    def __init__(self, source: Node, prefix: str = "", suffix: str = "") -> None:
        self.source = source
        if len(source.value) > limits.EXPRESSION_CHARACTERS:
            limit = f"{limits.EXPRESSION_CHARACTERS:,} characters"
            raise fault(source.at, f"The expression is longer than the limit, {limit}.")
        self.code = prefix
        self.origins = [0] * len(prefix)  # for each byte of `code`, its offset in the source
        for piece in _PIECES.finditer(source.value.rstrip()):
            if piece[0] == "#":
                raise fault(source.position_of(piece.start()), _NO_COMMENT)
            text = " " if piece[0].isspace() else _RESPELLED.get(piece[0], piece[0])
            text = "" if piece["zeros"] or (text == " " and not self.code) else text
            self.code += text
            self.origins += [piece.start()] * len(text.encode())
        self.code += suffix

    def parse(self) -> Expr:
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._convert(ast.parse(self.code, mode="eval").body, 0)
        except SyntaxError as error:
            if "too many nested" in error.msg:
                raise self._too_large() from None
            if "digits" in error.msg and "limit" in error.msg:
                raise fault(self.source.at, _NOT_FINITE) from None
            hints = (hint for pattern, hint in _HINTS if re.search(pattern, self.source.value))
            cause = f"This is not a valid expression ({error.msg.split('. ')[0]})."
            byte = len(self.code[: max((error.offset or 1) - 1, 0)].encode())
            at = self.source.position_of(self._origin(byte))
            raise fault(at, f"{cause} {next(hints, 'Check its brackets and operators.')}") from None
        except (RecursionError, MemoryError):
            raise self._too_large() from None
        except SpecError:
            raise
        except ValueError as error:
            raise fault(self.source.at, f"This is not a valid expression ({error}).") from None

    def _convert(self, node: ast.expr, depth: int) -> Expr:
        if depth > limits.NESTING:
            raise self._too_large()

        def made(form: Form, value: Any, *children: ast.expr | Expr, at: Any = node) -> Expr:
            parts = (c if isinstance(c, Expr) else self._convert(c, depth + 1) for c in children)
            return Expr(form, value, tuple(parts), self.source, self._origin(at.col_offset))

        match node:
            case ast.Constant(value=str() | bool() | None as value):
                return made("literal", value)
            case ast.Constant(value=int() | float() | complex() as number):
                if abs(number) > 1.7e308 or not cmath.isfinite(number):
                    raise self._refused(node, _NOT_FINITE)
                return made("literal", number)
            case ast.Name(id=name):
                return made("name", name)
            case ast.List(elts=entries):
                return made("list", None, *entries)
            case ast.BinOp(op=ast.Pow()):
                return made("power", None, node.left, node.right)
            case ast.BinOp(op=op) if type(op) in _SUMS | _PRODUCTS:
                family: dict[Any, str] = _SUMS if type(op) in _SUMS else _PRODUCTS
                signs, operands = self._chain(node, family)
                return made("sum" if family is _SUMS else "product", signs, *operands)
            case ast.UnaryOp(op=op) if type(op) in _UNARY:
                return made("unary", _UNARY[type(op)], node.operand)
            case ast.BoolOp(op=op):
                return made("logic", "and" if isinstance(op, ast.And) else "or", *node.values)
            case ast.Compare(ops=ops) if all(map(_is_allowed, ops, node.comparators)):
                signs = tuple(_COMPARISONS[type(op)] for op in ops)
                return made("compare", signs, node.left, *node.comparators)
            case ast.IfExp():
                return made("if", None, node.test, node.body, node.orelse)
            case ast.Call(keywords=[]):
                return made("call", None, node.func, *node.args)
            case ast.Attribute(attr=member):
                return made("member", member, node.value)
            case ast.Subscript():
                return made("index", None, node.value, node.slice)
            case ast.ListComp() | ast.GeneratorExp():
                clauses = []
                for loop in node.generators:
                    if not isinstance(loop.target, ast.Name) or loop.is_async:
                        message = "A loop takes one name: for i in range(n)."
                        raise self._refused(loop.target, message)
                    clauses.append(made("for", loop.target.id, loop.iter, at=loop.target))
                    clauses += [made("filter", None, test, at=test) for test in loop.ifs]
                return made("comprehension", None, node.elt, *clauses)
        raise self._refused(node, self._why_not(node))

    def _chain(
        self, node: ast.expr, family: dict[Any, str]
    ) -> tuple[tuple[str, ...], list[ast.expr]]:
        """a + b − c as one node, so that a long sum doesn't nest."""
        signs, operands = [], []
        while isinstance(node, ast.BinOp) and type(node.op) in family:
            signs.append(family[type(node.op)])
            operands.append(node.right)
            node = node.left
        if len(operands) >= limits.CHAIN:
            raise self._too_large()
        return tuple(signs[::-1]), [node, *operands[::-1]]

    def _why_not(self, node: ast.expr) -> str:
        match node:
            case ast.Tuple() if re.search(r"\d,\d", self.source.value):
                return "This looks like a decimal comma. Write numbers with a point, as in 0.1."
            case ast.Tuple():
                return "A comma has no meaning here. Write a list as [a, b]."
            case ast.BinOp(op=ast.MatMult()):
                return "Write the matrix product with *."
            case ast.Call():
                return "Functions take their arguments by position, without names."
            case ast.Compare():
                return "Compare with == != < <= > >=, or with `is None`."
            case ast.Lambda():
                return "Define a function under `let`, as `f(x): expression`."
        return f"The language has no `{ast.unparse(node)[:40]}`. See the language reference."

    def _origin(self, byte: int) -> int:
        return self.origins[min(byte, len(self.origins) - 1)] if self.origins else 0

    def _refused(self, node: ast.expr, message: str) -> SpecError:
        return fault(self.source.position_of(self._origin(node.col_offset)), message)

    def _too_large(self) -> SpecError:
        return fault(
            self.source.at,
            f"The expression passes the limit of {limits.NESTING} levels of nesting or "
            f"{limits.CHAIN:,} terms in a row. Name its parts under `let`, "
            "or use sum(... for ...).",
        )


def _is_allowed(op: ast.cmpop, right: ast.expr) -> bool:
    if isinstance(op, ast.Is | ast.IsNot):
        return isinstance(right, ast.Constant) and right.value is None
    return type(op) in _COMPARISONS
