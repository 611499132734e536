"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[..., object]


def silent(steps: int = 1) -> None:
    """Advance no bar."""


@contextmanager
def progress_bar(verbose: int, label: str, total: int | None = None) -> Iterator[Advance]:
    """Yield `advance(steps=1)`. Without a `total`, the bar counts steps."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=total) as bar:
        yield bar.update
