"""The ``clathe`` command. Each subcommand imports what it needs, so that the rest start quickly."""

import functools
import inspect
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

from ..errors import Error
from .terminal import as_json, byte_size, note, reporting_errors, say, table, writing

if TYPE_CHECKING:
    from .options import Options
    from .workload import Workload

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Texts = list[str] | None
AsJson = Annotated[bool, Option("--json", description="Print JSON.")]


class Format(StrEnum):
    table = "table"
    json = "json"
    html = "html"


class Subject(NamedTuple):
    path: Path
    options: "Options"

    def open(self) -> "Workload":
        from .workload import Workload

        return Workload.open(self.path, self.options)


def _option(flag: str, metavar: str, description: str, *others: str, **limits: Any) -> Any:
    return Option(flag, *others, metavar=metavar, description=description, **limits)


def _subject(
    model: Annotated[
        Path, Argument(metavar="MODEL", description="An .onnx, .xml, .mlir or .clathe file.")
    ],
    files: Annotated[Texts, Argument(metavar="INPUT", description="As --input.")] = None,
    inputs: Annotated[
        Texts,
        _option(
            "--input",
            "[NAME=]FILE",
            "An .npz of named inputs, or an .npy. Without any, inputs are random.",
            "-i",
        ),
    ] = None,
    device: Annotated[
        str, _option("--device", "DEVICE", "gpu, cpu, or what 'clathe devices' lists.", "-d")
    ] = "auto",
    precision: Annotated[str | None, _option("--precision", "TYPE", "f16 or bf16.")] = None,
    shapes: Annotated[
        Texts, _option("--shape", "NAME=SIZE", "batch=4, batch=1..8 or x=1x3x224x224.")
    ] = None,
    layouts: Annotated[
        Texts, _option("--layout", "NAME=LAYOUT", "Pin a value's layout, as in x=nhwc.")
    ] = None,
    results: Annotated[
        Texts, _option("--result", "NAME", "A value to return in place of the outputs.", "-r")
    ] = None,
    preprocess: Annotated[
        Texts,
        _option("--preprocess", "[INPUT.]STEP=VALUE", "Take images: resize=linear, scale=255."),
    ] = None,
    disable: Annotated[
        Texts,
        _option(
            "--disable",
            "FEATURE",
            "fusion, layouts, sharing, chaining, winograd, vendor, tuning, cache.",
        ),
    ] = None,
    threads: Annotated[
        int | None, _option("--threads", "N", "The most CPU cores to use.", ge=1)
    ] = None,
    compile_for: Annotated[
        str | None,
        _option("--compile-for", "TARGET", "Use the schedules of cpu, gpu, sm_80 or sm_90."),
    ] = None,
    seed: Annotated[int, _option("--seed", "N", "Of the random inputs.", ge=0)] = 0,
    extensions: Annotated[
        Texts, _option("--extension", "FILE", "A .py file or a module that defines EXTENSION.")
    ] = None,
) -> Subject:
    from .options import Options

    for source in extensions or ():
        from ..lowering.extensions import use

        use(source)
    options = Options(
        inputs=[*(files or ()), *(inputs or ())],
        device=device,
        compile_for=compile_for,
        precision=precision,
        shapes=shapes or (),
        layouts=layouts or (),
        results=results or (),
        preprocess=preprocess or (),
        disable=disable or (),
        threads=threads,
        seed=seed,
    )
    return Subject(model, options)


def _model_command(command: Callable[..., None]) -> Callable[..., None]:
    """Registers a command whose first parameter stands for all those of ``_subject``."""
    shared = inspect.signature(_subject).parameters
    _, *own = inspect.signature(command).parameters.values()
    parameters = [*shared.values(), *own]

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(_subject(**{name: given.pop(name) for name in shared}), **given)

    with_options.__dict__["__signature__"] = inspect.Signature(parameters)
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return app.command()(with_options)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"clathe {version('clathe')}")
        raise typer.Exit


@app.callback()
def program(
    _: Annotated[
        bool,
        Option(
            "--version", callback=_print_version, is_eager=True, description="Print the version."
        ),
    ] = False,
) -> None:
    """Compile neural networks to OpenCL kernels, and run them."""


@_model_command
def run(
    subject: Subject,
    output: Annotated[
        Path | None, _option("--output", "FILE", "Write the outputs to an .npz or .npy.", "-o")
    ] = None,
) -> None:
    """Run a model once, and summarise or save its outputs."""
    from . import arrays
    from .run import run_once

    outputs = run_once(*subject)
    if output is not None:
        arrays.write_outputs(output, outputs)
    print(arrays.summary(outputs))


@_model_command
def compile(
    subject: Subject,
    *,
    output: Annotated[Path, _option("--output", "FILE", "The .clathe file to write.", "-o")],
) -> None:
    """Compile a model ahead of time, into one file."""
    with subject.open().compile_for_saving() as model:
        model.save(output)
        note(f"Wrote {output}, compiled for {model.queue.device.name.strip()}.")


@_model_command
def bench(
    subject: Subject,
    runs: Annotated[int | None, _option("--runs", "N", "Time so many runs.", "-n", ge=1)] = None,
    seconds: Annotated[float, _option("--seconds", "S", "Else, for so long.", ge=0)] = 2,
    warmup: Annotated[int, _option("--warmup", "N", "Runs that are not timed.", ge=0)] = 3,
    top: Annotated[int | None, _option("--top", "N", "List the slowest nodes only.", ge=0)] = None,
    trace: Annotated[
        Path | None, _option("--trace", "FILE", "Write a Chrome trace of the runs and the nodes.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Measure latency, throughput and the time of each node."""
    from .bench import measure, show

    result, timeline = measure(subject.open(), runs, seconds, warmup)
    if trace is not None:
        with writing(trace) as stream:
            stream.write(as_json(timeline).encode())
        note(f"Wrote {trace}.")
    if json:
        print(as_json(result))
    else:
        show(result, top)


@_model_command
def tune(
    subject: Subject,
    seconds: Annotated[float, _option("--seconds", "S", "Search for about so long.", ge=0)] = 120,
    candidates: Annotated[
        int, _option("--candidates", "N", "The most schedules to try for a node.", ge=1)
    ] = 32,
    json: AsJson = False,
) -> None:
    """Refine schedules by measurement, and keep them for later compilations."""
    from .trials import Timer
    from .tune import show, tune

    result = tune(subject.open(), seconds, candidates, Timer())
    if json:
        print(as_json(result))
    else:
        show(result)


@_model_command
def check(
    subject: Subject,
    tolerance: Annotated[
        float | None,
        _option("--tolerance", "ERROR", "By default 1e-4; 2e-2 in f16, 0.1 in bf16.", ge=0),
    ] = None,
) -> None:
    """Name the first node that differs from the reference interpreter."""
    from .check import check, show

    verdict = check(subject.open(), tolerance)
    show(verdict)
    if verdict.fault:
        raise typer.Exit(1)


@_model_command
def explain(
    subject: Subject,
    output: Annotated[Path | None, _option("--output", "FILE", "Write to a file.", "-o")] = None,
    form: Annotated[
        Format | None,
        Option("--format", description="By default as the file's suffix says, or a table."),
    ] = None,
    times: Annotated[
        bool, Option(description="Time the nodes. Without, no device is needed.")
    ] = True,
) -> None:
    """Show the execution graph: layouts, copies, memory and kernels."""
    from .explain import as_table, describe

    suffixes = {".json": Format.json, ".html": Format.html, ".htm": Format.html}
    form = form or suffixes.get(output.suffix.lower() if output else "", Format.table)
    report = describe(subject.open(), times)
    if form is Format.html:
        from .page import as_page

        text = as_page(report)
    else:
        text = as_json(report) if form is Format.json else as_table(report, output is not None)
    if output is None:
        print(text)
        return
    with writing(output) as stream:
        stream.write(f"{text}\n".encode())
    note(f"Wrote {output}.")


@app.command()
def devices(json: AsJson = False) -> None:
    """List the OpenCL devices, the best first."""
    from ..runtime.devices import HOW_TO_GET_ONE, devices

    found = [
        {
            "id": device.id,
            "name": device.name,
            "platform": device.platform,
            "driver": device.handle.driver_version.strip(),
            "units": device.target.units,
            "memory_bytes": device.handle.global_mem_size,
        }
        for device in devices()
    ]
    if json:
        print(as_json(found))
    elif found:
        rows = ([*list(d.values())[:-1], byte_size(int(d["memory_bytes"]))] for d in found)
        print(table(["device", "name", "platform", "driver", ">units", ">memory"], rows))
    if not found:
        raise Error(f"no OpenCL device was found. {HOW_TO_GET_ONE}")


def main(arguments: Sequence[str] | None = None) -> None:
    with reporting_errors("clathe"):
        app(arguments, prog_name="clathe")
