"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Work that ends sooner shows no bar, unless the bar is to stay.
DELAY_SECONDS = 1


@contextmanager
def progress_bar(
    title: str, shown: bool, total: int | None = None, unit: str = "rows", stays: bool = False
) -> Iterator[Callable[[float], object]]:
    """Yield a function that counts items, or parts of items, as done."""
    if not shown:
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    style: Any = {} if stays else {"unit_scale": True, "leave": False, "delay": DELAY_SECONDS}
    with tqdm(desc=title, total=total, unit=f" {unit}", **style) as bar:
        done = 0.0

        def advance(count: float) -> None:
            nonlocal done
            done += count
            bar.update(round(done) - bar.n)

        yield advance
