"""Pickles a model through the file's schema, so that a pickle names nothing private."""

from typing import Any, TypeVar

Public = TypeVar("Public")


def public(thing: Public) -> Public:
    """Makes pickle refer to a class by its public name, which no reorganisation changes."""
    thing.__module__ = "vmse"
    return thing


class Stored:
    """A model with a record in the schema. That imports every model, so it is imported late."""

    def __getstate__(self) -> dict[str, Any]:
        from vmse._storage._tree import pickled_state

        return pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from vmse._storage._tree import unpickled_attributes

        vars(self).update(unpickled_attributes(state))
