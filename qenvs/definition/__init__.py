"""What a task is, as plain records and the rules that they must meet. No JAX is imported."""
