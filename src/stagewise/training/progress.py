"""A progress bar, for fits that are long and interactive."""

import contextlib
import sys
from collections.abc import Callable, Iterator

_SECONDS_BEFORE_BAR = 2.0


@contextlib.contextmanager
def progress_bar(
    verbose: int | None, done: int, total: int | None, unit: str = "rounds"
) -> Iterator[Callable[[dict[str, float]], None]]:
    """Yield a function to call with each round's record. `verbose=None` decides for itself."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_interactive if verbose is None else verbose):
        yield lambda record: None
        return
    from tqdm import tqdm

    delay = 0 if verbose else _SECONDS_BEFORE_BAR
    with tqdm(total=total, initial=done, unit=f" {unit}", delay=delay, leave=bool(verbose)) as bar:

        def advance(record: dict[str, float]) -> None:
            bar.set_postfix(record, refresh=False)
            bar.update()

        yield advance
