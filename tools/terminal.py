"""What the commands print. Names come from model files, so all of it is plain, inert text."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import Error

_SHAPE_HINT = "Here, write that as --shape batch=1 or --shape x=1x3x224x224."
_UNLIMITED_WIDTH = 10_000


def printable(text: object) -> str:
    """The text with its control characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    print(printable(text))


def note(text: str) -> None:
    """A remark that is no part of the result."""
    print(printable(text), file=sys.stderr)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], plain: bool = False) -> str:
    """A column whose title starts with ``>`` is aligned to the right. Only a terminal wraps."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in columns:
        side = "right" if title.startswith(">") else "left"
        drawn.add_column(title.lstrip(">"), justify=side, overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    shown = sys.stdout.isatty() and not plain
    console = Console() if shown else Console(width=_UNLIMITED_WIDTH, color_system=None)
    with console.capture() as captured:
        console.print(drawn)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def as_json(data: object) -> str:
    return json.dumps(data, indent=2)


def byte_size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.2f} {unit}"
    return f"{count} B"


def is_stream(path: Path) -> bool:
    """Whether a path is a pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def writing(path: Path) -> Generator[BinaryIO]:
    """A file that keeps what it held unless the block succeeds."""
    from ..runtime.cache import replacing

    try:
        if not path.parent.is_dir():
            raise Error(f"cannot write {path}: there is no folder {path.parent}")
        with path.open("wb") if is_stream(path) else replacing(path.resolve()) as stream:
            yield stream
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def reporting_errors(program: str, *also: type[BaseException]) -> Generator[None]:
    """Ends the program with a message and status 1 on an error that its user can cause."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
    except (Error, OSError, MemoryError, UnicodeError, *also) as error:
        message = str(error) or type(error).__name__
        for line in f"{program}: error: {message}".split("\n"):
            note(line)
        if "shapes={" in message:
            note(_SHAPE_HINT)
        raise SystemExit(1) from None
