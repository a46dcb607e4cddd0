"""Keeps OpenCL out of the two places where drivers crash or hang: an exit and a forked child.

Every call that reaches a driver stands between ``enter`` and ``leave``. At exit, the calls of other
threads and the work on the devices are waited for, and only the main thread may begin more. What
is still alive then, or at a fork, is never released: the order would be the interpreter's.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import get_ident
from typing import TYPE_CHECKING, Literal, TypeVar

from ..errors import Error

if TYPE_CHECKING:
    import pyopencl as cl

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_phase: Literal["exiting", "forked"] | None = None
_drivers_started = False
_inside: list[int] = []
"""The thread of each call that is under way."""
_owners: weakref.WeakKeyDictionary[object, cl.CommandQueue] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def enter() -> None:
    _inside.append(get_ident())
    if _phase == "forked":
        _inside.remove(get_ident())
        raise Error(
            "OpenCL does not work after a fork; start processes with multiprocessing's 'spawn' "
            "method, or fork before anything lists devices"
        )
    if _phase and threading.current_thread() is not threading.main_thread():
        _inside.remove(get_ident())
        # A daemon thread, which this ends without a message.
        raise SystemExit


def leave() -> None:
    if _phase:
        _finish_all()
    _inside.remove(get_ident())


@contextmanager
def using_drivers() -> Generator[None]:
    enter()
    try:
        yield
    finally:
        leave()


@contextmanager
def without_collection() -> Generator[None]:
    """IR and imported modules are full of cycles that stay alive, so searching them is wasted."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def is_forked() -> bool:
    return _phase == "forked"


def note_drivers_started() -> None:
    global _drivers_started
    _drivers_started = True


def watch(owner: object, queue: cl.CommandQueue) -> None:
    """The queue's work is finished before the owner goes, or the process ends."""
    note_drivers_started()
    with _lock:
        _owners[owner] = queue
    weakref.finalize(owner, _finish, queue, queue.context).atexit = False


def keep_for_ever(value: object) -> None:
    """Unlike a global, this reference outlasts the interpreter's own teardown."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def side_by_side(
    pool: ThreadPoolExecutor,
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    meanwhile: Callable[[], object] = lambda: None,
) -> list[_Result]:
    """Pools refuse work once the main thread has ended, while other threads may go on for long."""
    try:
        results = pool.map(function, items)
    except RuntimeError:
        results = map(function, items)
    meanwhile()
    return list(results)


def _finish(queue: cl.CommandQueue, _context: cl.Context) -> None:
    # An error of the device has nobody left to go to.
    with suppress(Exception):
        queue.finish()


def _finish_all() -> None:
    with _lock:
        queues = list(_owners.values())
    for queue in queues:
        _finish(queue, queue.context)


@atexit.register
def _at_exit() -> None:
    global _phase
    if _phase:
        return
    _phase = "exiting"
    with _lock:
        keep_for_ever(list(_owners))
    while any(thread != get_ident() for thread in _inside[:]):
        time.sleep(0.001)
    _finish_all()


def _after_fork() -> None:
    global _phase
    if _drivers_started:
        _phase = "forked"
        keep_for_ever(list(_owners))


if os.name == "posix":
    os.register_at_fork(after_in_child=_after_fork)
