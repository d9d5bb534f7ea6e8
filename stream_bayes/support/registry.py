"""Finds a family, source or sink by name, and imports only those that a config uses."""

import pkgutil
from typing import Generic, TypeVar, cast

from stream_bayes.errors import ConfigError, suggestion

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, package: str, **places: str) -> None:
        self._package = package
        self._places = places

    @property
    def names(self) -> list[str]:
        return list(self._places)

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._places:
            raise ConfigError(f"unknown type {name!r}. {suggestion(name, self._places)}")
        return cast("type[T]", pkgutil.resolve_name(f"{self._package}.{self._places[name]}"))
