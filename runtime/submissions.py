"""Runs in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_WORKERS = 4


class Submissions:
    def __init__(self) -> None:
        self._this_thread = threading.local()
        self._workers = ThreadPoolExecutor(
            _WORKERS, "clathe", setattr, (self._this_thread, "is_worker", True)
        )
        self._pending: set[Future[Any]] = set()

    def submit(self, call: Callable[[], _Result], ordered: bool) -> Future[_Result]:
        """An ``ordered`` call runs after all earlier ones."""
        earlier = self._pending.copy() if ordered else set[Future[Any]]()

        def in_turn() -> _Result:
            wait(earlier)
            return call()

        try:
            future = self._workers.submit(in_turn)
        except RuntimeError:
            # The main thread has ended, and pools take no more work.
            self.wait()
            future = Future[_Result]()
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def wait(self) -> None:
        """For all calls so far. A future's callback runs on a worker, and so must not wait."""
        if self._pending and not hasattr(self._this_thread, "is_worker"):
            wait(self._pending.copy())

    def close(self) -> None:
        self.wait()
        self._workers.shutdown(wait=False)
