"""Finds a family, source or sink by name, and imports only those that a config uses."""

import pkgutil
from typing import Generic, TypeVar, cast

from stream_bayes.errors import ConfigError, suggestion

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, package: str, **places: str) -> None:
        self._package = package
        self._places = places
        self._added: dict[str, type[T]] = {}

    @property
    def names(self) -> list[str]:
        return [*self._places, *self._added]

    def add(self, name: str, kind: type[T]) -> None:
        """Take a class from outside the package."""
        if name in self._places:
            raise ConfigError(f"the type {name!r} is built in. Choose another name.")
        self._added[name] = kind

    def __getitem__(self, name: str) -> type[T]:
        if name in self._added:
            return self._added[name]
        if name not in self._places:
            raise ConfigError(f"unknown type {name!r}. {suggestion(name, self.names)}")
        return cast("type[T]", pkgutil.resolve_name(f"{self._package}.{self._places[name]}"))
