"""The decorators for a plain value, and for an attribute that is computed once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_object(cls: type[T]) -> type[T]:
    """A hashable dataclass with slots, whose fields the type checker lets no one assign.

    `frozen=True` would check that at run time too, which makes each one several times as slow to
    build, and a request builds dozens.
    """
    return dataclass(slots=True, unsafe_hash=True)(cls)


class cached_property(Generic[T]):
    """`functools.cached_property` without its lock.

    In Python 3.11 all instances share that lock, so the event loop would wait for a thread that
    is reading some other, huge request.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._name] = self._compute(instance)
        return value
