"""``clathe check`` passes what is right, and locates faults that are put in on purpose."""

from dataclasses import replace

import clathe
import numpy as np
import pytest
from clathe.dialects import buf, nn
from clathe.dialects.attributes import BlobAttr, IntAttr
from clathe.dialects.plain_op import origin
from clathe.dialects.weights import Blob
from clathe.lowering.kernels.pointwise import Pointwise
from clathe.lowering.kernels.registry import IMPLEMENTATIONS
from clathe.lowering.share_buffers import ShareBuffers
from clathe.runtime.executable import Executable
from clathe.tools.comparison import compare
from clathe.tools.host_memory import ops_of
from clathe.transforms.hoist_maps import HoistMaps
from clathe.transforms.plan_memory import PlanMemory
from small_models import noise


@pytest.fixture
def chain(folder):
    """Five nodes that stay apart. The last one reads the first again."""
    b = clathe.Builder()
    x = b.input("x", (16, 16))
    with b.named("first"):
        first = b.softmax(x)
    with b.named("second"):
        second = b.matmul(first, noise(16, 16))
    with b.named("third"):
        third = b.softmax(second)
    with b.named("flip"):
        flipped = b.gather(third, b.constant(np.arange(16)[::-1]))
    with b.named("last"):
        last = b.matmul(flipped, first)
    clathe.write_module(b.finish({"y": last}), "chain.mlir")


def afterwards(monkeypatch, kind, damage):
    apply = kind.apply

    def damaged(self, context, module):
        apply(self, context, module)
        damage(module)

    monkeypatch.setattr(kind, "apply", damaged)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--precision f16",
        "--precision bf16 --shape batch=1..3",
        "--layout x=nhwc --layout y=nChw4c --shape batch=2",
        "--disable fusion,sharing --result relu --result x",
        "--compile-for sm_80 --precision f16",
    ],
)
def test_a_right_model_passes(command, options):
    done = command("check", "net.onnx", *options.split())
    assert done.status == 0, done
    assert "match" in done.out


def test_state_is_compared(command):
    b = clathe.Builder()
    total = b.state("total", noise(8))
    b.assign(total, total + b.input("x", (8,)))
    clathe.write_module(b.finish({"y": b.softmax(total)}), "state.mlir")
    done = command("check", "state.mlir")
    assert done.status == 0 and "state 'total'" in done.out


class Careless(Pointwise):
    """Takes every gather, and leaves its last tile out."""

    name = "careless"

    def accepts(self, group, target):
        return group.kind == "gather"

    def cost(self, group, target, placement):
        return 0

    def generate(self, job):
        super().generate(replace(job, kernel=lambda lanes, tiles: job.kernel(lanes, tiles - 1)))


def test_names_a_broken_implementation(command, chain, request):
    IMPLEMENTATIONS.append(Careless())
    request.addfinalizer(IMPLEMENTATIONS.pop)
    done = command("check", "chain.mlir")
    assert done.status == 1
    assert "First node that differs: flip (gather)" in done.out
    assert "careless" in done.out and "worst element  at [" in done.out


def test_names_the_node_that_overwrites_a_live_buffer(command, chain, monkeypatch):
    def overlap(module):
        first, _, third, *_ = ops_of(buf.programs(module)[0], buf.LaunchOp)
        offset = buf.Place.of(first.written[0]).root.offset.data
        buf.Place.of(third.written[0]).root.properties["offset"] = IntAttr(offset)

    afterwards(monkeypatch, PlanMemory, overlap)
    monkeypatch.setattr(buf.ProgramOp, "verify_", lambda self: None)
    done = command("check", "chain.mlir", "--disable", "sharing")
    assert done.status == 1
    assert "First node that differs: third" in done.out
    assert "overwrites the result of first, which last has yet to read" in done.out


def test_names_a_broken_graph_pass(command, chain, monkeypatch):
    def other_weights(module):
        (op,) = (
            op for op in module.walk() if isinstance(op, nn.MatmulOp) and "second" in origin(op)
        )
        op.operands[1].owner.properties["data"] = BlobAttr(Blob(noise(16, 16, seed=1)))

    afterwards(monkeypatch, HoistMaps, other_weights)
    done = command("check", "chain.mlir")
    assert done.status == 1
    assert "First node that differs: second" in done.out and "pass hoist-maps" in done.out


def test_names_a_launch_that_reads_the_wrong_memory(command, chain, monkeypatch):
    def other_operand(module):
        program = buf.programs(module)[0]
        ops_of(program, buf.LaunchOp)[2].operands[0] = ops_of(program, buf.InputOp)[0].result

    afterwards(monkeypatch, ShareBuffers, other_operand)
    done = command("check", "chain.mlir", "--disable", "sharing,layouts")
    assert done.status == 1
    assert "First node that differs: third" in done.out and "buffer stage" in done.out


def test_the_ordinary_run_is_checked_too(command, chain, monkeypatch):
    monkeypatch.setattr(Executable, "enqueue", lambda self: None)
    done = command("check", "chain.mlir")
    assert done.status == 1 and "launched together" in done.out


def test_tolerance(command):
    done = command("check", "net.onnx", "--precision", "bf16", "--tolerance", "1e-6")
    assert done.status == 1 and "the tolerance is 1e-06" in done.out


def test_needs_a_graph(command, chain):
    clathe.write_module(clathe.lower("chain.mlir", to="buffer"), "late.mlir")
    done = command("check", "late.mlir")
    assert done.status == 1 and "before the buffer stage" in done.err


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([np.nan, -np.inf, 1.0], [np.nan, -np.inf, 1.0], 0),
        ([np.nan, 1.0], [0.0, 1.0], np.inf),
        ([np.inf, 1.0], [-np.inf, 1.0], np.inf),
        ([1.5] + [1.0] * 9999, [1.0] * 10000, 0.5),
        ([0.25], [0.0], 0.25),
        ([2**60 + 1], [2**60], np.inf),
        ([True], [False], np.inf),
        (3.0, 2.0, 0.5),
        (3, 2, np.inf),
        ([], [], 0),
    ],
)
def test_error_measure(actual, expected, error):
    assert compare(np.array(actual), np.array(expected)).error == error
