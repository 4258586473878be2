"""Operators and states of qubits without their matrices: Pauli products, Cliffords and tableaux."""
