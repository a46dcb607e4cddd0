"""What an extension is, and how it joins the compiler's tables. It stays for the whole process."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from xdsl.ir import Dialect
from xdsl.passes import ModulePass

from ..dialects import nn
from ..errors import Error
from ..runtime import extensions as known
from .stages import PASSES, STAGES

if TYPE_CHECKING:
    from ..dialects.layers import Builder
    from .converters import Results
    from .kernels.generator import Generator
    from .onnx.node import Node


@dataclass(frozen=True)
class After:
    """A pass that joins the stage of the pass named ``earlier``, right after its first run."""

    earlier: str
    added: type[ModulePass]


@dataclass(frozen=True)
class OnnxOperator:
    """An attribute is given as its default, as the name of its type (INT, INTS, FLOAT, FLOATS or
    STRING) if it is optional with none, or as that name and ``!`` if it is required."""

    domain: str
    name: str
    convert: Callable[[Builder, Node], Results]
    inputs: int | range = 1
    attributes: Mapping[str, Any] = field(default_factory=dict[str, Any])


@dataclass(frozen=True, eq=False)
class Extension:
    """A pass that is given without ``After`` runs only where a pipeline names it."""

    name: str
    ops: Sequence[type[nn.TensorOp]] = ()
    kernels: Sequence[Generator] = ()
    passes: Sequence[After | type[ModulePass]] = ()
    onnx: Sequence[OnnxOperator] = ()

    @property
    def pass_types(self) -> list[type[ModulePass]]:
        return [each.added if isinstance(each, After) else each for each in self.passes]


_in_use: dict[str, Extension] = {}
_lock = threading.RLock()


def in_use() -> list[Extension]:
    """Loads the installed ones, so whoever reads the compiler's tables calls this first."""
    with _lock:
        for entry in known.installed():
            if entry.name not in _in_use:
                extension = _loaded(entry.name, entry.load)
                if extension.name != entry.name:
                    raise Error(f"the entry point {entry.name!r} must be named {extension.name!r}")
                _add(extension)
        return list(_in_use.values())


def use(source: Extension | str | os.PathLike[str]) -> None:
    """Add an extension, or the ``EXTENSION`` of a ``.py`` file or of a module given by name."""
    extension = (
        source if isinstance(source, Extension) else _loaded(source, lambda: _defined_by(source))
    )
    with _lock:
        if extension not in in_use():
            _add(extension, loose=True)


def nn_dialect() -> Dialect:
    added = [op for extension in in_use() for op in extension.ops]
    return Dialect("nn", [*nn.NN.operations, *added], list(nn.NN.attributes))


def _defined_by(source: str | os.PathLike[str]) -> object:
    path = Path(source)
    if path.suffix != ".py":
        return import_module(str(source)).EXTENSION
    # As for a script, so that it finds the modules beside it.
    sys.path.insert(0, str(path.resolve(strict=True).parent))
    module = import_module(path.stem)
    if not path.samefile(module.__file__ or ""):
        raise ImportError(f"another module is named {path.stem}")
    return module.EXTENSION


def _loaded(label: object, load: Callable[[], object]) -> Extension:
    try:
        extension = load()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise Error(f"cannot load the extension {label}: {cause}") from error
    if not isinstance(extension, Extension):
        raise Error(f"{label} gives a {type(extension).__name__}, not a clathe.extend.Extension")
    return extension


def _add(extension: Extension, loose: bool = False) -> None:
    from .kernels.registry import IMPLEMENTATIONS

    try:
        _check(extension)
        _add_operators(extension.onnx)
    except Error as error:
        raise Error(f"extension {extension.name!r}: {error}") from None
    if loose:
        known.add_loose(extension.name)
    _in_use[extension.name] = extension
    IMPLEMENTATIONS.extend(extension.kernels)
    PASSES.update({kind.name: lambda kind=kind: kind for kind in extension.pass_types})
    last: dict[str, str] = {}
    for each in extension.passes:
        if isinstance(each, After):
            earlier = last.get(each.earlier, each.earlier)
            names = next(names for names in STAGES.values() if earlier in names)
            names.insert(names.index(earlier) + 1, each.added.name)
            last[each.earlier] = each.added.name


def _add_operators(operators: Sequence[OnnxOperator]) -> None:
    if not operators:
        return
    from .onnx.foreign import schema_of
    from .onnx.importer import forget_schemas
    from .onnx.node import CONVERTERS, FOREIGN_SCHEMAS, VALUE_CONVERTERS

    taken = [".".join(key) for key in (*CONVERTERS, *VALUE_CONVERTERS)]
    _require_new("an ONNX operator", (f"{op.domain}.{op.name}" for op in operators), taken)
    schemas = [
        schema_of([op.inputs] if isinstance(op.inputs, int) else op.inputs, op.attributes)
        for op in operators
    ]
    for op, schema in zip(operators, schemas):
        FOREIGN_SCHEMAS[op.domain, op.name], CONVERTERS[op.domain, op.name] = schema, op.convert
    forget_schemas()


def _check(extension: Extension) -> None:
    """Before any table changes, so that a refused extension leaves nothing behind."""
    from .kernels.generator import Generator
    from .kernels.registry import IMPLEMENTATIONS

    _require_new("an extension", [extension.name], _in_use)
    for op in cast(Sequence[object], extension.ops):
        if not (_is_class(op, nn.TensorOp, r"nn\.\w+") and "get_irdl_definition" in vars(op)):
            raise Error(f"{op!r} must be a TensorOp under @irdl_op_definition, named nn.NAME")
    for kernel in cast(Sequence[object], extension.kernels):
        if not (isinstance(kernel, Generator) and _is_named(kernel, r"[a-z][\w-]*")):
            raise Error(
                f"{kernel!r} must be an instance of a Generator, with a name like my-kernel"
            )
    for kind in extension.pass_types:
        if not _is_class(kind, ModulePass, r"[a-z][\w-]*"):
            raise Error(f"{kind!r} must be a subclass of ModulePass, with a name like my-pass")
    ops = [*nn.NN.operations, *(op for other in _in_use.values() for op in other.ops)]
    _require_new("an op", (op.name for op in extension.ops), [op.name for op in ops])
    _require_new("a kernel", (k.name for k in extension.kernels), [k.name for k in IMPLEMENTATIONS])
    _require_new("a pass", (kind.name for kind in extension.pass_types), PASSES)
    staged = [name for names in STAGES.values() for name in names]
    for each in extension.passes:
        if isinstance(each, After):
            if each.earlier not in staged:
                raise Error(f"no stage has a pass named {each.earlier!r}")
            staged.append(each.added.name)


def _is_class(value: object, base: type, pattern: str) -> bool:
    return isinstance(value, type) and issubclass(value, base) and _is_named(value, pattern)


def _is_named(value: object, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, getattr(value, "name", ""), re.ASCII))


def _require_new(what: str, names: Iterable[str], taken: Collection[str]) -> None:
    seen = set(taken)
    for name in names:
        if name in seen:
            raise Error(f"there already is {what} named {name.removeprefix('.')!r}")
        seen.add(name)
