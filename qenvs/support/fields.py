"""Dataclass fields that share a name with an inherited method."""

import inspect


def hide_inherited_methods(cls: type) -> None:
    """For `__init_subclass__`. A dataclass would take such a method for the field's default."""
    for name in inspect.get_annotations(cls):
        if name not in vars(cls) and inspect.isroutine(getattr(cls, name, None)):
            setattr(cls, name, _NoDefault())


class _NoDefault:
    def __get__(self, instance: object, owner: type) -> None:
        raise AttributeError("This field has no default.")
