"""Numbers that wait for a control, the time or a draw, and proved bounds on them. No JAX here."""
