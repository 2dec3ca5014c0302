"""Background work that never keeps the interpreter from exiting."""

import concurrent.futures.thread  # noqa: F401  # its exit hook must be registered before ours, to run after them
import logging
import threading
import time
import weakref
from collections.abc import Callable

logger = logging.getLogger(__name__)


class Worker:
    """A thread that exists only while it has work, so that an owner nobody closes leaves nothing behind.

    Parameters
    ----------
    step : callable
        Does some work. Returns 0 if there is more, the seconds after which to look again, or None if all is done.
    """

    def __init__(self, name: str, step: Callable[[], float | None]) -> None:
        self._name, self._step = f"beamline-{name}", step
        self._changed = threading.Condition(threading.Lock())
        self._alive = self._woken = self._busy = False
        self._step_began = 0.0

    @property
    def busy_s(self) -> float:
        return time.monotonic() - self._step_began if self._busy else 0.0

    @property
    def is_resting(self) -> bool:
        """Whether all the work that it has been told of is done, or put off."""
        return not (self._busy or self._woken)

    def wake(self) -> None:
        with self._changed:
            self._woken = True
            self._changed.notify_all()
            if self._alive:
                return
            self._alive = True
        threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def wait(self, timeout_s: float) -> bool:
        """Wait until it rests, and return whether it does."""
        with self._changed:
            return self._changed.wait_for(lambda: self.is_resting, timeout_s)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._step_began, self._busy, self._woken = time.monotonic(), True, False
            try:
                pause_s = self._step()
            except Exception:
                logger.exception("%s failed", self._name)
                pause_s = 0.1
            if pause_s == 0:
                continue
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                if pause_s is not None:
                    self._changed.wait_for(lambda: self._woken, pause_s)
                elif not self._woken:
                    self._alive = False
                    return


def call_at_exit(method: Callable[[], object]) -> None:
    """Call a bound method when the interpreter exits, if its object is still alive. The newest is called first."""
    reference = weakref.WeakMethod(method)
    # `atexit` runs too late: by then thread pools and the embedded Tiled server, which use this hook, have shut down.
    # No public hook runs earlier, so this private one is the only way to store a last result in an unclosed catalog.
    threading._register_atexit(lambda: (alive := reference()) and alive())  # type: ignore[attr-defined]
