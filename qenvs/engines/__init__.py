"""The kinds of quantum state, behind one interface. Nothing outside this package opens a state."""
