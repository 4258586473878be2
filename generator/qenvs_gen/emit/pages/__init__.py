"""The documentation of a project's tasks."""
