"""The properties that every task has."""
