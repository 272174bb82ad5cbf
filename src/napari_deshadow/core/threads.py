"""Process many files on a thread pool, collecting their errors."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from napari_deshadow.core.errors import DatasetError, ImageFileError

Item = TypeVar("Item")
Value = TypeVar("Value")


def map_collecting_errors(
    function: Callable[[Item], Value],
    items: Sequence[Item],
    worker_count: int,
    progress: Callable[[float], object] | None = None,
) -> tuple[dict[Item, Value], list[str]]:
    """Return the results in the order of `items`, and a message for each file that failed."""
    values, messages = {}, []
    pool = ThreadPoolExecutor(worker_count)
    try:
        futures = [pool.submit(function, item) for item in items]
        for done_count, (item, future) in enumerate(zip(items, futures, strict=True), 1):
            try:
                values[item] = future.result()
            except (DatasetError, ImageFileError) as error:
                messages.append(str(error))
            if progress:
                progress(done_count / len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return values, messages


def join_messages(messages: Sequence[str], max_count: int = 12) -> str:
    """Return the first `max_count` messages as lines, followed by the count of the rest."""
    remainder = [f"And {len(messages) - max_count} more."] if len(messages) > max_count else []
    return "\n".join([*messages[:max_count], *remainder])
