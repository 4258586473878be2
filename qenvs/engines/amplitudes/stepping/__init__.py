"""The ways of taking a step without monitors, and the one place that chooses among them."""
