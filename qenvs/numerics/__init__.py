"""Array operations in JAX that know nothing of tasks."""
