"""Constants and names keep every bit when a module is printed and read back."""

import clathe
import numpy as np
import pytest
from clathe.dialects import algebra, nn, weights
from clathe.dialects.plain_op import origin
from clathe.runtime import dtypes
from xdsl.context import Context
from xdsl.dialects import arith, builtin, math
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

SPECIAL = [-np.inf, np.inf, -0.0, 0.0, np.nan, -np.nan, 1 / 3, -1e-7]


def parse(text, name="<text>"):
    context = Context()
    for dialect in (builtin.Builtin, arith.Arith, math.Math, nn.NN):
        context.load_dialect(dialect)
    module = Parser(context, text, name).parse_module()
    module.verify()
    return module


def holding(*arrays):
    b = clathe.Builder()
    return b.finish({f"y{n}": b.constant(array) for n, array in enumerate(arrays)})


def blobs(module):
    return [op.data.data for op in module.walk() if isinstance(op, nn.ConstantOp)]


def bits(arrays):
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def extremes(dtype):
    values = list(dtype.limits)
    if dtype.is_float:
        values += [*SPECIAL, np.nextafter(*np.array([0, 1], dtype.numpy))]
    return np.array(values, dtype.numpy)


@pytest.mark.parametrize("dtype", dtypes.BY_NAME.values(), ids=str)
def test_inline_constants(dtype):
    values = extremes(dtype)
    arrays = [values, values[:1].reshape(()), values[:0].reshape(0, 3)]
    assert bits(blob.array for blob in blobs(parse(str(holding(*arrays))))) == bits(arrays)


@pytest.mark.parametrize("dtype", dtypes.BY_NAME.values(), ids=str)
def test_scalar_constants_in_regions(dtype):
    def numbers(module):
        found = [n for op in module.walk() if (n := algebra.constant_of(op)) is not None]
        assert len(found) >= 2
        return [np.float64(n).tobytes() if dtype.is_float else n for n in found]

    b = clathe.Builder()
    x, mask = b.input("x", [2], dtype), b.input("mask", [2], "bool")
    chosen = (mask.select(x, b.constant(value)) for value in extremes(dtype))
    module = b.finish({f"y{n}": y for n, y in enumerate(chosen)})
    assert numbers(parse(str(module))) == numbers(module)


@pytest.fixture
def written(tmp_path):
    arrays = [np.resize(extremes(dtype), (9, 11)).T for dtype in dtypes.BY_NAME.values()]
    module, path = holding(*arrays), tmp_path / "modèle.mlir"
    with weights.stored_beside(path, blobs(module)):
        path.write_text(str(module))
    return arrays, path


def test_large_constants_move_with_their_module(written):
    arrays, path = written
    moved = path.parent.rename(path.parent.with_suffix(".moved")) / path.name
    module = parse(moved.read_text(), str(moved))
    assert bits(blob.array for blob in blobs(module)) == bits(arrays)


@pytest.mark.parametrize(
    ("keep", "message"), [(lambda data: data[:10], "cannot read"), (reversed, "does not hold")]
)
def test_damaged_weights_are_refused(written, keep, message):
    _, path = written
    store = path.with_name(f"{path.name}.weights")
    store.write_bytes(bytes(keep(store.read_bytes())))
    with pytest.raises(ParseError, match=message):
        parse(path.read_text(), str(path))


def test_large_constants_without_a_file_go_to_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLATHE_CACHE_DIR", str(tmp_path))
    array = np.arange(100, dtype=np.float32)
    assert bits(blob.array for blob in blobs(parse(str(holding(array))))) == bits([array])


@pytest.mark.parametrize("name", ["größe/层:0", 'a "b" \\ c\n', "at", "min", "7", "// x", "🙂"])
def test_names(name):
    b = clathe.Builder()
    x = b.input(name, [b.symbol(name, range(1, 5))])
    with b.named(name):
        y = -x
    (graph,) = nn.graphs(parse(str(b.finish({name: y}))))
    assert graph.inputs.data == graph.output.names.data == origin(graph.body.ops.first) == (name,)
    assert nn.info(graph.output.values[0]).shape == x.shape
