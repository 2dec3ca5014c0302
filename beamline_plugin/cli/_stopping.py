"""Ending a scan safely on Ctrl-C, SIGTERM or a dropped terminal."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, Self, TextIO

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_BURST_S = 2.0  # Presses that follow each other more quickly are one impatient request.


def handle_signals(handler: Any) -> dict[int, Any]:
    """Set one handler for all that asks us to end, and return the earlier ones. `nohup` keeps its effect."""
    wanted = [number for number in SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    return {number: signal.signal(number, handler) for number in wanted}


class Stopping(AbstractContextManager["Stopping"]):
    """Owns the signals for the whole of a `scan`.

    While the RunEngine runs, a signal pauses it: an exception would make it panic with the shutter open. Afterwards
    the data is being saved, and only a deliberate further Ctrl-C cuts that short.
    """

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._requests: queue.SimpleQueue[bool | None] = queue.SimpleQueue()  # whether to wait for the frame's end
        self._engine: Any = None
        self._parting: Callable[[], str] | None = None
        self._last: float | None = None
        self._must_end = self._is_lingering = False

    def __enter__(self) -> Self:
        self._before = handle_signals(self._on_signal)
        self._undo.enter_context(redirect_stdout(_Forgiving(sys.stdout)))
        self._undo.enter_context(redirect_stderr(_Forgiving(sys.stderr)))
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():  # After a signal the process is ending, and more may follow.
            signal.signal(number, handler if self._last is None else signal.SIG_IGN)
        self._undo.close()

    @contextmanager
    def running(self, engine: Any, parting: Callable[[], str]) -> Iterator[None]:
        """Guard a RunEngine while the block runs it, and the saving of its data after that, until `lingers`."""
        thread = threading.Thread(target=self._pause, args=(engine,), name="beamline-stopping", daemon=True)
        self._engine, self._parting = engine, parting
        thread.start()
        try:
            yield
        finally:
            self._engine = None
            self._requests.put(None)

    def lingers(self) -> bool:
        """Once the data is saved, return whether the page may stay: unless the process itself was asked to end."""
        self._parting, self._is_lingering = None, not self._must_end
        return self._is_lingering

    def _on_signal(self, number: int, _: object) -> None:
        """Take no lock: this runs between any two steps of the main thread, and of itself."""
        last, self._last = self._last, time.monotonic()
        self._must_end |= number != signal.SIGINT
        if self._is_lingering:
            self._is_lingering = False
            raise KeyboardInterrupt
        if self._engine is not None:
            self._requests.put(number == signal.SIGINT and last is None)
        elif last is None and self._parting is None:
            raise KeyboardInterrupt
        elif number == signal.SIGINT and last is not None and self._last - last > _BURST_S:
            with suppress(OSError):
                os.write(2, f"\nError: {self._parting() if self._parting else 'stopped'}\n".encode())
            os._exit(1)  # The journal has every frame.

    def _pause(self, engine: Any) -> None:
        from bluesky.run_engine import TransitionError  # type: ignore[attr-defined]

        while (defer := self._requests.get()) is not None:
            while self._engine is engine and engine.state == "idle":  # It is about to start, or has just ended.
                threading.Event().wait(0.01)
            if defer:
                print("Stopping after this frame. Press Ctrl-C again to stop now.", file=sys.stderr, flush=True)
            with suppress(TransitionError):
                engine.request_pause(defer)


class _Forgiving:
    """A stream that outlives its terminal or pipe. The RunEngine prints as it pauses, and would fail there."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
