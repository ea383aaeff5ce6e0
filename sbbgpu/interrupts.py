"""Ctrl-C as a request to stop, so that a run ends in good order with its best model so far."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def catching_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C sets. A second one raises `KeyboardInterrupt`.

    Only the main thread gets signals, and a program's own handler is left alone.
    """
    interrupt = threading.Event()

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt.set()

    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if is_ours:
        signal.signal(signal.SIGINT, handle)
    try:
        yield interrupt
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupt.is_set():
        warnings.warn("training was interrupted; the best model so far is kept", stacklevel=4)
