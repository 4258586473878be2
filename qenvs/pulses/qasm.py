"""A pulse as OpenQASM 3, with an OpenPulse port, frame and waveform for each drive."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def encoded(
    waves: Sequence[np.ndarray], names: Sequence[str], facts: Mapping[str, object]
) -> bytes:
    """A wave may be complex. `facts` go in comments, as ASCII JSON, so no text can end its line."""
    try:
        from openpulse import ast
        from openpulse.printer import dumps
    except ModuleNotFoundError as error:
        raise ImportError("QASM needs OpenPulse: pip install 'qenvs-gen[qasm]'.") from error

    def call(function: str, *arguments: Any) -> Any:
        return ast.FunctionCall(ast.Identifier(function), list(arguments))

    def number(value: complex) -> ast.Expression:
        if not isinstance(value, complex):
            return ast.FloatLiteral(value)
        sign = ast.BinaryOperator["-" if value.imag < 0 else "+"]
        real, imaginary = ast.FloatLiteral(value.real), ast.ImaginaryLiteral(abs(value.imag))
        return ast.BinaryExpression(sign, real, imaginary)

    declarations, plays, zero = list[Any](), list[Any](), ast.FloatLiteral(0.0)
    for stem, samples in zip(_stems(names), waves, strict=True):
        port, frame, wave = (ast.Identifier(f"{stem}_{kind}") for kind in ("port", "frame", "wave"))
        values = ast.ArrayLiteral(list(map(number, samples.tolist())))
        declarations += [
            ast.ClassicalDeclaration(ast.PortType(), port),
            ast.ClassicalDeclaration(ast.FrameType(), frame, call("newframe", port, zero, zero)),
            ast.ClassicalDeclaration(ast.WaveformType(), wave, values),
        ]
        plays.append(ast.ExpressionStatement(call("play", frame, wave)))
    gate, qubits = ast.Identifier("pulse"), list[Any]([ast.Identifier("$0")])
    statements: list[Any] = [
        ast.CalibrationGrammarDeclaration("openpulse"),
        ast.CalibrationStatement(declarations),
        ast.CalibrationDefinition(gate, [], qubits, None, plays),
        ast.QuantumGate([], gate, [], qubits),
    ]
    version, program = dumps(ast.Program(statements, version="3.0")).split("\n", 1)
    comments = (f"// {key}: {json.dumps(value)}" for key, value in facts.items())
    return "\n".join([version, *comments, program]).encode()


def _stems(names: Sequence[str]) -> list[str]:
    """The names, if they are distinct and plain; else the channels' numbers."""
    are_plain = all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) for name in names)
    is_usable = are_plain and len(set(names)) == len(names)
    return list(names) if is_usable else [f"channel{k}" for k in range(len(names))]
