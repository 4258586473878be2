"""Applying an operator by its structure, without ever forming its matrix on the whole space."""
