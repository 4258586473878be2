"""A project's folders, and the work that spans its specs, its package and its pages."""

from qenvs_gen.project.folders import Project, find_project, registered_by

__all__ = ["Project", "find_project", "registered_by"]
