"""Cache one kind of document in memory, and write it through to the store.

Like the decision log, these hold ids, models and domains, and never a prompt or an answer.
"""

from collections.abc import Sequence
from typing import Generic, TypeVar

from cachetools import LRUCache

from router.shapes import Shape
from router.store.store import Store

T = TypeVar("T")


class CachedDocuments(Generic[T]):
    """The documents of one kind, with the most recently used kept in memory."""

    def __init__(
        self, store: Store, kind: str, ttl: float, shape: Shape[T], limit: int = 50_000
    ) -> None:
        self._store = store
        self._kind = kind
        self._ttl = ttl
        self._shape = shape
        self._recent: LRUCache[str, T] = LRUCache(limit)

    def recall(self, key: str) -> T | None:
        """Return a value from memory, without reading the store."""
        return self._recent.get(key)

    async def fetch(self, keys: Sequence[str]) -> list[T | None]:
        """Refresh these keys in one read of the store, and return them. Raises StoreError."""
        for found in await self._store.get_many([(self._kind, key) for key in keys]):
            if found is not None:
                self._recent[found.key] = self._shape.load(found.value)
        return [self._recent.get(key) for key in keys]

    def put_later(self, keys: Sequence[str], value: T) -> None:
        """Keep a value under each key, without waiting for the store."""
        stored = self._shape.dump(value) if keys else None
        for key in keys:
            self._recent[key] = value
            self._store.put_later(self._kind, key, stored, ttl=self._ttl, private=False)

    async def put(self, keys: Sequence[str], value: T) -> None:
        """Store a value under each key, durably and after any buffered write. Raises StoreError."""
        self.put_later(keys, value)
        await self._store.put(self._kind, keys[0], self._shape.dump(value), ttl=self._ttl)
