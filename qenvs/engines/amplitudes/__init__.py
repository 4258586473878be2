"""Propagating a state over one step, in real arithmetic and on its reachable entries alone."""
