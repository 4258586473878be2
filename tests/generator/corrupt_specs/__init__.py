"""Strategies that damage valid specs, and what the compiler owes a damaged one."""
