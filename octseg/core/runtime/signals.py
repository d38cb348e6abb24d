"""Defer SIGINT (Ctrl-C) and SIGTERM, so that the trainer can handle them between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def catch_signals() -> Iterator[list[int]]:
    """Yield a list that records the received signals. SIGINT after an earlier signal raises `KeyboardInterrupt`."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, _frame: object) -> None:
        if received_signals and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        received_signals.append(signal_number)

    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, record_signal) for number in signal_numbers}
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
