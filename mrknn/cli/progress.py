"""Progress through the rows of files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Work that ends sooner shows no bar.
DELAY_SECONDS = 1


@contextmanager
def row_counter(
    title: str, shown: bool, total: int | None = None
) -> Iterator[Callable[[int], object]]:
    """Yield a function that counts rows as done."""
    if not shown:
        yield lambda n_rows: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=title, total=total, unit=" rows", unit_scale=True, leave=False, delay=DELAY_SECONDS
    ) as bar:
        yield bar.update
