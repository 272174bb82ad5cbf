"""A thread-safe cache that dask can send to another process."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """Computes one value at a time, which bounds memory. A pickled copy is empty."""

    def __init__(self, max_size: int | None = None) -> None:
        self._max_size, self._lock = max_size, threading.RLock()
        self._values: dict[Hashable, Value] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LruCache, (self._max_size,)

    def get(self, key: Hashable) -> Value | None:
        """Return the value for `key` if it is cached, without waiting for a computation."""
        return self._values.get(key)

    def get_or_compute(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value for `key`. The oldest entry is evicted before `compute` is called."""
        with self._lock:
            if key in self._values:
                value = self._values.pop(key)
            else:
                while self._max_size and len(self._values) >= self._max_size:
                    del self._values[next(iter(self._values))]
                value = compute()
            self._values[key] = value
            return value
