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
        mark = self._this_thread, "is_worker", True
        self._workers = ThreadPoolExecutor(_WORKERS, "clathe", setattr, mark)
        self._in_turn = ThreadPoolExecutor(1, "clathe", setattr, mark)
        self.pending: set[Future[Any]] = set()

    def submit(self, call: Callable[[], _Result], ordered: bool) -> Future[_Result]:
        """An ``ordered`` call runs after all earlier ones of its kind."""
        try:
            future = (self._in_turn if ordered else self._workers).submit(call)
        except RuntimeError:
            # The main thread has ended, and pools take no more work.
            self.wait()
            future = Future[_Result]()
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
        self.pending.add(future)
        future.add_done_callback(self.pending.discard)
        return future

    def wait(self) -> None:
        """For all calls so far. A future's callback runs on a worker, and so must not wait."""
        if self.pending and not hasattr(self._this_thread, "is_worker"):
            wait(self.pending.copy())

    def close(self) -> None:
        self.wait()
        self._workers.shutdown(wait=False)
        self._in_turn.shutdown(wait=False)
