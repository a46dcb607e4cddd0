"""The arrays of a command: read from files, summarised and written."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from ..errors import Error
from ..runtime import dtypes
from ..runtime.dtypes import Array
from ..runtime.signature import Port, check_names
from .terminal import table, writing

_SHOWN_ELEMENTS = 6


def read_inputs(entries: Sequence[str], ports: Sequence[Port]) -> dict[str, Array]:
    """``NAME=FILE``, an ``.npz`` of named arrays, or a bare ``.npy`` for the next input left."""
    named: dict[str, Array] = {}
    bare: list[Array] = []
    for entry in entries:
        name, path = _split(entry, ports)
        found = _load(path)
        if name is not None:
            if isinstance(found, dict) and name not in found and len(found) != 1:
                raise Error(f"{path} holds {list(found)}, but no array named {name!r}")
            only = found.get(name, next(iter(found.values()))) if isinstance(found, dict) else found
            found = {name: only}
        if not isinstance(found, dict):
            bare.append(found)
        elif list(found) == [f"arr_{n}" for n in range(len(found))] and name is None:
            # What numpy.savez calls arrays that have no name.
            known = {port.name for port in ports}
            named |= {key: array for key, array in found.items() if key in known}
            bare += [array for key, array in found.items() if key not in known]
        elif twice := [key for key in found if key in named]:
            raise Error(f"input {twice[0]!r} is given twice")
        else:
            named |= found
    left = [port.name for port in ports if port.name not in named]
    if len(bare) > len(left):
        raise Error(f"got {len(named) + len(bare)} inputs, but the model takes {list(ports)}")
    named.update(zip(left, bare))
    check_names(ports, named)
    return named


def _split(entry: str, ports: Sequence[Port]) -> tuple[str | None, Path]:
    """Names and paths may both hold an equals sign."""
    name = max((p.name for p in ports if entry.startswith(f"{p.name}=")), key=len, default=None)
    if name is None and "=" in entry and not os.path.exists(entry):
        name = entry.partition("=")[0]
    return name, Path(os.path.expanduser(entry if name is None else entry[len(name) + 1 :]))


def _load(path: Path) -> Array | dict[str, Array]:
    try:
        if not zipfile.is_zipfile(path):
            with path.open("rb") as stream:
                return npy.read_array(stream)
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            return {
                name.removesuffix(".npy"): npy.read_array(archive.open(name)) for name in members
            }
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"cannot read {path} as an .npy or .npz file: {error}") from None


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """``numpy.savez`` takes names as keywords, and so cannot store one called ``file``."""
    # The format has only NumPy's own types. The others go as their compute types, which hold them.
    arrays = {
        name: array if kind is dtypes.f16 else array.astype(kind.compute.numpy, copy=False)
        for name, array in outputs.items()
        for kind in [dtypes.dtype_of(array.dtype)]
    }
    single = path.suffix.lower() == ".npy"
    if single and len(arrays) != 1:
        raise Error(f"an .npy file holds one array, not {list(arrays)}; use .npz, or --result")
    if not single and (cut := [name for name in arrays if "\0" in name]):
        raise Error(f"an .npz file cannot hold the name {cut[0]!r}; use .npy with --result")
    with writing(path) as stream:
        if single:
            npy.write_array(stream, next(iter(arrays.values())))
            return
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array)


def summary(outputs: Mapping[str, Array]) -> str:
    def row(name: str, array: Array) -> list[str]:
        kind = dtypes.dtype_of(array.dtype)
        wide = array.astype(np.float64) if kind.is_float else array

        def number(value: object) -> str:
            return f"{value:.5g}" if isinstance(value, float) else str(value)

        first = [number(x) for x in wide.flat[:_SHOWN_ELEMENTS].tolist()]
        first += ["..."] * (array.size > _SHOWN_ELEMENTS)
        with np.errstate(all="ignore"):
            figures = [f(wide).item() for f in (np.min, np.mean, np.max)] if wide.size else [""] * 3
        return [name, f"{kind}{list(array.shape)}", *map(number, figures), " ".join(first)]

    columns = ["output", "type", ">min", ">mean", ">max", "values"]
    return table(columns, (row(name, array) for name, array in outputs.items()))
