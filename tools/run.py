"""``clathe run``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .arrays import read_inputs
from .options import Options


def run_once(path: Path, options: Options) -> dict[str, Any]:
    """Inputs that decide all sizes need no look into the model, which may then come from the
    cache without the compiler being imported."""
    if options.inputs and not (options.shapes or options.layouts or options.preprocess):
        with options.compile(path, outputs=options.results or None) as model:
            return model.run(read_inputs(options.inputs, model.inputs))
    from .workload import Workload

    workload = Workload.open(path, options)
    with workload.compile() as model:
        return model.run(workload.inputs)
