"""The expression language: parsing, checking names and types, evaluating, and printing."""
