"""Clifford gates as physicists write them, by Stim's name. A, B, C and D stand for qubits."""

import re

SPELLINGS = {
    "X": ["A.x", "A.a + A.adag", "A.op(0, 1) + A.op(1, 0)", "expm(-0.5j * pi * A.x)", "A.x^3"],
    "Y": ["A.y", "A.x * A.z", "1j * (A.adag - A.a)"],
    "Z": ["A.z", "1 - 2 * A.n", "expm(1j * pi * A.n)", "cos(pi * A.n)", "A.proj(1) - A.proj(0)"],
    "H": [
        "(A.x + A.z) / sqrt(2)",
        "expm(0.5j * pi * (A.x + A.z) / sqrt(2))",
        "A.x * expm(-0.25j * pi * A.y)",
        "(A.op(0, 0) + A.op(0, 1) + A.op(1, 0) - A.op(1, 1)) * 2^-0.5",
        "exp(0.3j) * sqrt(0.5) * (A.a + A.adag + 1 - 2 * A.n)",
    ],
    "S": [
        "A.proj(0) + 1j * A.proj(1)",
        "sqrt(A.z)",
        "expm(0.5j * pi * A.n)",
        "expm(-0.125j * pi * A.z)^2",
        "dm(A.ket(0)) + 1j * A.ket(1) * dag(A.ket(1))",
    ],
    "S_DAG": ["dag(sqrt(A.z))", "(1 + 1j * A.z) / sqrt(2)"],
    "SQRT_X": ["sqrt(A.x)", "expm(-0.25j * pi * A.x)", "((1 + 1j) + (1 - 1j) * A.x) / 2"],
    "SQRT_Y": ["cos(pi / 4) - 1j * sin(pi / 4) * A.y", "expm(pi / 4 * (A.adag - A.a))"],
    "H_XY": ["expm(-0.125j * pi * A.z) * A.x * expm(0.125j * pi * A.z)"],
    "C_XYZ": ["expm(-1j * pi / 3 * (A.x + A.y + A.z) / sqrt(3))"],
    "CX": [
        "A.proj(0) + A.proj(1) * B.x",
        "(1 + A.z + B.x - A.z * B.x) / 2",
        "expm(0.25j * pi * (1 - A.z) * (1 - B.x))",
        "1 - A.n + A.n * plus_hc(B.a)",
        "(B.x + B.z) * (1 - 2 * A.n * B.n) * (B.x + B.z) / 2",
    ],
    "CY": ["A.op(0, 0) + A.op(1, 1) * B.y"],
    "CZ": ["1 - 2 * A.n * B.n", "expm(1j * pi * A.n * B.n)", "cos(pi * A.proj(1) * B.proj(1))"],
    "SWAP": [
        "(1 + A.x * B.x + A.y * B.y + A.z * B.z) / 2",
        "plus_hc(A.op(0, 1) * B.op(1, 0)) + A.proj(0) * B.proj(0) + A.n * B.n",
        "expm(0.25j * pi * (A.x * B.x + A.y * B.y + A.z * B.z))",
    ],
    "ISWAP": [
        "expm(0.5j * pi * plus_hc(A.adag * B.a))",
        "expm(0.125j * pi * (A.x * B.x + A.y * B.y))^2",
    ],
    "SQRT_XX": ["expm(-0.25j * pi * A.x * B.x)", "sqrt(A.x * B.x)"],
}
# Each is a circuit of Stim on the qubits 0, 1 and so on.
GATES = [
    (f"{name} 0 1" if "B" in texts[0] else f"{name} 0", text)
    for name, texts in SPELLINGS.items()
    for text in texts
] + [
    ("CX 0 1 0 2 0 3", "A.proj(0) + A.proj(1) * B.x * C.x * D.x"),
    ("CZ 0 1 1 2 2 3", "expm(1j * pi * (A.n * B.n + B.n * C.n + C.n * D.n))"),
    ("SQRT_XX 0 1 0 2 0 3 1 2 1 3 2 3", "expm(-0.125j * pi * (A.x + B.x + C.x + D.x)^2)"),
    ("H 0 1 2 3", "expm(0.5j * pi * (A.x + A.z + B.x + B.z + C.x + C.z + D.x + D.z) / sqrt(2))"),
    ("H 0\nCX 0 1\nS 2\nCZ 2 3", "(1 - 2 * C.n * D.n) * sqrt(C.z) * (1 + A.n * (B.x - 1)) * (A.x + A.z) / sqrt(2)"),  # noqa: E501
    ("H 0 1\nCX 0 1", "(1 + A.n * (B.x - 1)) * expm(0.125j * pi * (A.x + A.z + B.x + B.z) / sqrt(2))^4"),  # noqa: E501
]  # fmt: skip


def placed(text, qubits):
    """With these members of the array q."""
    return re.sub(r"\b[A-D]\b", lambda letter: f"q[{qubits['ABCD'.index(letter[0])]}]", text)


def written(pauli):
    """One of Stim's Pauli strings."""
    factors = " * ".join(f"q[{k}].{'_xyz'[pauli[k]]}" for k in pauli.pauli_indices())
    return f"-{factors}" if pauli.sign == -1 else factors
