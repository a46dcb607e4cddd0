"""``clathe-opt``: ``xdsl-opt`` with the stages, the compile options and files of weights."""

from __future__ import annotations

import argparse
import codecs
import shlex
import sys
from collections.abc import Generator, Sequence
from contextlib import contextmanager, nullcontext
from io import BytesIO, StringIO
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import PassPipeline
from xdsl.utils.arg_spec import parse_spec
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ..dialects.weights import stored_beside, unstored
from ..errors import Error
from ..lowering import pipeline
from ..lowering.extensions import in_use, use
from ..lowering.image_steps import checked_preprocess
from ..lowering.options import FEATURES, resolve_target
from ..lowering.preprocessing import preprocessed
from ..lowering.sources import ModuleSource, open_source, parse_shapes
from ..lowering.stages import PASSES, STAGES
from ..runtime.signature import Port
from ..runtime.target import TARGETS
from ..specialiser import free_dimensions
from .options import parse_features, parse_layouts, parse_preprocess, whole_shapes
from .terminal import is_stream, reporting_errors, writing


class ClatheOpt(xDSLOptMain):
    version_format = "clathe-opt, built on xDSL {xdsl_version}"

    def __init__(self, arguments: Sequence[str] | None = None) -> None:
        given = _read_early(sys.argv[1:] if arguments is None else arguments)
        try:
            super().__init__("Run clathe's passes and stages on a module or a model file.", given)
        except ValueError as error:
            raise Error(str(error)) from None
        for flag in ("input_file", "output_file"):
            if getattr(self.args, flag) == "-":
                setattr(self.args, flag, None)
        # Only an abbreviated flag gets here.
        for source in self.args.extension:
            use(source)
        self._finished: list[ModuleOp] = []

    def register_all_passes(self) -> None:
        super().register_all_passes()
        for name in (kind.name for extension in in_use() for kind in extension.pass_types):
            self.available_passes[name] = PASSES[name]

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        group = arg_parser.add_argument_group("compile options")
        group.add_argument(
            "--compile-to", choices=STAGES, help="after the passes of -p, go on to this stage"
        )
        group.add_argument(
            "--compile-for", choices=TARGETS, help="the hardware; -t takes these names too"
        )
        group.add_argument("--precision", metavar="TYPE", help="f16 or bf16")
        for flag, metavar, description in (
            ("--shape", "NAME=SIZE", "batch=4, batch=1..8 or x=1x3x224x224"),
            ("--layout", "NAME=LAYOUT", "pin a value's layout, as in x=nhwc"),
            ("--result", "NAME", "a value to return in place of the outputs"),
            ("--preprocess", "[INPUT.]STEP=VALUE", "take images: resize=linear, scale=255"),
            ("--extension", "FILE", "a .py file or a module that defines EXTENSION"),
            ("--disable", "FEATURE", ", ".join(FEATURES)),
        ):
            group.add_argument(flag, action="append", default=[], metavar=metavar, help=description)

    def run(self) -> None:
        super().run()
        if self.args.output_file is not None:
            self._write(Path(self.args.output_file))

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        try:
            stream, suffix = super().get_input_stream()
        except OSError as error:
            raise Error(f"cannot read {self.args.input_file}: {error.strerror}") from None
        kind = parse_spec(self.args.frontend).name if self.args.frontend else suffix.lower()
        if kind == "mlir" or not kind:
            with stream:
                text = stream.read().removeprefix(codecs.BOM_UTF8)
            if not text.strip():
                raise Error(f"{self.get_input_name()} is empty")
            return BytesIO(text.replace(b"\r\n", b"\n")), "mlir"
        if kind in ("onnx", "xml"):
            self.args.split_input_file = False
            return stream, kind
        if kind not in self.available_frontends:
            stream.close()
            raise Error(f"cannot tell what {self.args.input_file} is; pass -f mlir, onnx or xml")
        return stream, kind

    def parse_chunk(
        self, chunk: IO[bytes], file_extension: str, start_offset: int = 0
    ) -> ModuleOp | None:
        args = self.args
        shapes, layouts = parse_shapes(args.shape), parse_layouts(args.layout)
        with self._diagnostics():
            by_suffix = file_extension == "xml" and args.frontend is None
            if by_suffix or (file_extension == "onnx" and args.frontend in (None, "onnx")):
                source = open_source(args.input_file or chunk.read())
            else:
                module = super().parse_chunk(chunk, file_extension, start_offset)
                if module is None or not (shapes or layouts or args.result or args.preprocess):
                    return module
                source = open_source(module)
            source = preprocessed(source, checked_preprocess(parse_preprocess(args.preprocess)))
            if not isinstance(source, ModuleSource):
                shapes = whole_shapes(source.inputs, shapes)
                _require_sizes(source.inputs, shapes)
            return source.build(shapes, layouts, args.result or None)

    def apply_passes(self, prog: ModuleOp) -> None:
        args = self.args
        with self._diagnostics():
            target = resolve_target(args.compile_for) if args.compile_for else None
            if target and "nn.target" in prog.attributes and target != pipeline.target_for(prog):
                pipeline.require_undecided(prog, "the target")
            pipeline.configure(prog, target, args.precision, parse_features(args.disable))
            super().apply_passes(prog)
            if args.compile_to:
                passes = tuple(pipeline.passes_between(prog, args.compile_to))
                if passes and pipeline.is_undecided(prog):
                    pipeline.configure(prog, pipeline.target_for(prog), None, ())
                PassPipeline(passes, self.pipeline.callback).apply(self.ctx, prog)

    def prepare_output(self) -> IO[str]:
        return sys.stdout if self.args.output_file is None else StringIO()

    def output_resulting_program(self, prog: ModuleOp) -> str:
        """A file is written last, when all its modules have compiled and its weights are known."""
        if self.args.output_file is None:
            return self._text(prog)
        self._finished.append(prog)
        return ""

    def _text(self, module: ModuleOp) -> str:
        try:
            return super().output_resulting_program(module)
        except ValueError as error:
            raise Error(f"cannot print as {self.args.target}: {error}") from None

    def _write(self, path: Path) -> None:
        blobs = [blob for module in self._finished for blob in pipeline.blobs_of(module)]
        with writing(path) as stream:
            beside = parse_spec(self.args.target).name == "mlir" and not is_stream(path)
            with stored_beside(path, blobs) if beside else nullcontext():
                stream.write("// -----\n".join(map(self._text, self._finished)).encode())

    @contextmanager
    def _diagnostics(self) -> Generator[None]:
        """Our errors become xDSL's where it is to print them and go on, and else the reverse."""
        if not self.args.verify_diagnostics:
            with pipeline.diagnostics():
                yield
            return
        try:
            with unstored():
                yield
        except Error as error:
            raise DiagnosticException(str(error)) from None


def _read_early(arguments: Sequence[str]) -> list[str]:
    """Loads extensions, whose passes xDSL must know from the start. And to xDSL a target is an
    output format, so hardware given as one moves to ``--compile-for``."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-t", "--target", action="append", default=[])
    parser.add_argument("--extension", action="append", default=[])
    found, rest = parser.parse_known_args(arguments)
    for source in found.extension:
        use(source)
    names: list[str] = found.target
    return [*(f"--{'compile-for' if n in TARGETS else 'target'}={n}" for n in names), *rest]


def _require_sizes(inputs: Sequence[Port], shapes: dict[str, object]) -> None:
    if free := free_dimensions(inputs, shapes):
        example = shlex.join(part for name in free for part in ("--shape", f"{name}=1"))
        raise Error(
            f"the model needs a size for {', '.join(free)}; pass {example}, or a range such as 1..8"
        )


def main(arguments: Sequence[str] | None = None) -> None:
    with reporting_errors("clathe-opt", ParseError, ArgSpecParseError, DiagnosticException):
        ClatheOpt(arguments).run()
