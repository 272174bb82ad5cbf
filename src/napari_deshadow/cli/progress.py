"""The progress bar of the subcommands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def show_progress_bar() -> Iterator[Callable[[float], object]]:
    """Yield a callback that takes the completed fraction. The bar appears only on a terminal."""
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(total=100, bar_format=bar_format, disable=None, leave=False) as bar:
        yield lambda fraction: bar.update(100 * fraction - bar.n)
