"""Sparse operators and states whose coefficients may wait for a control, the time or a draw.

Nothing here imports JAX, so that specs are checked quickly.
"""
