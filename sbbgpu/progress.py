"""The progress bar of the commands that train."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

# Called with a record of each round or generation. Returning True ends the run.
Observer = Callable[[dict[str, Any]], bool]


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yield a `callback` that shows a run's records on standard error, if that is a terminal.

    Warnings become plain lines above the bar.
    """
    bar = tqdm(desc="Evolving", unit=f" {unit}", leave=False, disable=None, delay=0.2)
    with bar, warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: tqdm.write(f"Warning: {text}", sys.stderr)

        def show(record: dict[str, Any]) -> None:
            score = record.get("validation_score", record["score"])
            bar.set_postfix(level=record["level"], score=f"{score:.3f}", refresh=False)
            bar.update()

        yield show
