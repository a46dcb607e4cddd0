"""ONNX models with control flow or sizes that depend on data, each with the inputs of its runs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import onnx
from device_checks import normal


@dataclass(frozen=True)
class Case:
    text: str
    runs: list[dict]
    shapes: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    opset: int = 18

    def model(self) -> onnx.ModelProto:
        header = f'<ir_version: 9, opset_import: ["" : {self.opset}]>\nmodel '
        model = onnx.parser.parse_model(header + self.text)
        constants = {**_NUMBERS, **self.weights}.items()
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in constants
        )
        return model


_NUMBERS = {
    "i0": np.int64(0),
    "i1": np.int64(1),
    "v0": np.array([0]),
    "v1": np.array([1]),
    "v2": np.array([2]),
    "last": np.array([-1]),
    "forever": np.int64(2**63 - 1),
    "f0": np.float32(0),
    "f1": np.float32(1),
    "half": np.float32(0.5),
    "yes": np.True_,
}


def random_boxes(*shape: int, size: float = 20) -> np.ndarray:
    random = np.random.default_rng(shape)
    corner = random.uniform(0, 100, (*shape, 2))
    return np.concatenate([corner, corner + random.uniform(0, size, (*shape, 2))], -1, dtype="f")


def _each(name: str, values: list, **fixed) -> list[dict]:
    return [{name: np.asarray(value), **fixed} for value in values]


CASES = {
    "branches of different shapes": Case(
        """(float[N, 4] x) => (float[?, 4] y, float[?] z) {
          s = ReduceSum<keepdims = 0>(x)  c = Greater(s, f0)
          a, b = If(c) <
            then_branch = t () => (float[?, 4] p, float[?, 4] q) {
              p = Concat<axis = 0>(x, x)  q = Neg(p) },
            else_branch = e () => (float[?, 4] p, float[?, 4] q) { p = MatMul(x, w)  q = Abs(x) }>
          y = Add(a, b)  z = ReduceMax<keepdims = 0>(y, v1) }""",
        _each("x", [abs(normal(3, 4)), -abs(normal(2, 4)), abs(normal(1, 4)), normal(0, 4)]),
        {"N": range(5)},
        {"w": normal(4, 4)},
    ),
    "a branch that only hands on": Case(
        """(bool c, float[2] a, float[3] b) => (float[?] y) {
          y = If(c) <then_branch = t () => (float[2] p) { p = Identity(a) },
                     else_branch = e () => (float[3] q) { q = Identity(b) }> }""",
        _each("c", [True, False], a=normal(2), b=normal(3)),
    ),
    "a count from an input": Case(
        """(int64 n, bool go, float[2, 3] x) => (float[2, 3] y, float[?, 2, 3] rows) {
          y, rows = Loop(n, go, x) <body = g (int64 i, bool c, float[2, 3] h)
            => (bool d, float[2, 3] next, float[2, 3] row) {
              d = Identity(c)  f = Cast<to = 1>(i)  m = MatMul(h, w)  t = Tanh(m)
              next = Add(t, f)  row = Mul(next, x) }> }""",
        _each("n", [3, 0, -2, 1, 300], go=np.array(True), x=normal(2, 3))
        + _each("n", [3], go=np.array(False), x=normal(2, 3)),
        weights={"w": normal(3, 3, scale=0.3)},
    ),
    "a condition from data": Case(
        """(float[3] x) => (float[3] y, float[3] total) {
          s = ReduceMax<keepdims = 0>(x)  go = Greater(s, f1)
          y, rows = Loop(forever, go, x) <body = g (int64 i, bool c, float[3] h)
            => (bool d, float[3] next, float[3] row) {
              next = Mul(h, half)  m = ReduceMax<keepdims = 0>(next)  d = Greater(m, f1)
              row = Identity(h) }>
          e = Abs(rows)  q = Sqrt(e)  total = ReduceSum<keepdims = 0>(q, v0) }""",
        _each("x", [np.float32([1, 900, 3]), np.float32([0, 0, 1]), np.float32([2, 0, 0])]),
    ),
    "nested loops with captures": Case(
        """(float[4] x, int64 n) => (float[4] y, float[?, 4] rows) {
          k = Sin(x)
          y, rows = Loop(n, yes, x) <body = g (int64 i, bool c, float[4] h)
            => (bool d, float[4] next, float[4] row) {
              d = Identity(c)  scaled = Mul(h, half)
              next, inner = Loop(i, yes, h) <body = g2 (int64 j, bool c2, float[4] a)
                => (bool d2, float[4] b, float[4] r) {
                  d2 = Identity(c2)  odd = Greater(j, i1)
                  b = If(odd) <then_branch = t () => (float[4] p) { p = Add(a, k) },
                               else_branch = e () => (float[4] q) { q = Sub(scaled, a) }>
                  r = Identity(b) }>
              row = ReduceSum<keepdims = 0>(inner, v0) }> }""",
        _each("n", [5, 0, 1], x=normal(4)),
    ),
    "a key-value cache": Case(
        """(float[1, 8] x, float[P, 8] k0, float[P, 8] u0, int64 n)
          => (float[1, 8] y, float[?, 8] keys, float[?, 8] values, int64[?, 1] tokens) {
          y, keys, values, tokens = Loop(n, yes, x, k0, u0)
            <body = g (int64 i, bool c, float[1, 8] h, float[?, 8] k, float[?, 8] u)
            => (bool d, float[1, 8] next, float[?, 8] k2, float[?, 8] u2, int64[1] token) {
              d = Identity(c)  a = MatMul(h, wk)  b = MatMul(h, wv)
              k2 = Concat<axis = 0>(k, a)  u2 = Concat<axis = 0>(u, b)
              kt = Transpose(k2)  s = MatMul(h, kt)  p = Softmax(s)  o = MatMul(p, u2)
              token = ArgMax<axis = 1, keepdims = 0>(o)  e = Gather(wk, token)
              next = Add(o, e) }> }""",
        [
            {"x": normal(1, 8), "k0": normal(p, 8), "u0": -normal(p, 8), "n": np.array(n)}
            for p, n in ((0, 5), (3, 40), (2, 0))
        ],
        {"P": range(5)},
        {"wk": normal(8, 8, scale=0.4), "wv": normal(8, 8, scale=0.3).T.copy()},
    ),
    "a value that doubles and one that shrinks": Case(
        """(float[2] x, float[9] q, int64 n) => (float[?] y, float[?] z) {
          y, z = Loop(n, yes, x, q) <body = g (int64 i, bool c, float[?] a, float[?] b)
            => (bool d, float[?] a2, float[?] b2) {
              d = Identity(c)  m = Neg(a)  a2 = Concat<axis = 0>(a, m)
              b2 = Slice(b, v2, last) }> }""",
        _each("n", [0, 1, 2, 7], x=normal(2), q=normal(9)),
    ),
    "a value that grows by what is found": Case(
        """(float[3, 6] x) => (float[?] y) {
          n = Constant<value_int = 3>()  none = Slice(seed, v0, v0)
          y = Loop(n, yes, none) <body = g (int64 i, bool c, float[?] a) => (bool d, float[?] b) {
              d = Identity(c)  r = Gather(x, i)  m = Greater(r, f0)  k = Compress(r, m)
              b = Concat<axis = 0>(a, k) }> }""",
        _each("x", [normal(3, 6), -abs(normal(3, 6)), abs(normal(3, 6))]),
        weights={"seed": normal(1)},
    ),
    "a slice at a carried position": Case(
        """(float[7, 2] x, int64 n) => (float[?, 2] y, int64[1] end) {
          h0 = Slice(x, v0, v1)  start = Neg(v2)
          y, end = Loop(n, yes, h0, start) <body = g (int64 i, bool c, float[?, 2] h, int64[1] at)
            => (bool d, float[?, 2] h2, int64[1] to) {
              d = Identity(c)  to = Sub(at, v1)  r = Slice(x, to, at)  h2 = Mul(h, r) }> }""",
        _each("n", [0, 4, 6], x=normal(7, 2)),
    ),
    "a scan along other axes": Case(
        """(float[2] h0, float[2, T] a, float[T, 2] b)
          => (float[2] h, float[2, T] y, float[T, 2] z) {
          h, y, z = Scan(h0, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = [0, 1], scan_output_axes = [1, 0],
            scan_output_directions = [1, 0],
            body = g (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] u, float[2] v) {
              m = Mul(s, p)  t = Add(m, q)  u = Neg(t)  v = Identity(p) }> }""",
        [{"h0": normal(2), "a": normal(2, t), "b": normal(t, 2)} for t in (5, 1, 9)],
        {"T": range(1, 10)},
    ),
    "a scan of opset 8": Case(
        """(int64[3] lengths, float[3, 2] h0, float[3, 4, 2] x)
          => (float[3, 2] h, float[3, 4, 2] y) {
          h, y = Scan(lengths, h0, x) <num_scan_inputs = 1,
            body = g (float[2] s, float[2] p) => (float[2] t, float[2] u) {
              t = Add(s, p)  u = Mul(t, p) }> }""",
        _each("lengths", [[4, 4, 4], [2, 4, 1]], h0=normal(3, 2), x=normal(3, 4, 2)),
        opset=8,
    ),
    "masks that are found apart": Case(
        """(float[N, 5] x) => (float[?] y, int64[2, ?] at, float[?, 2] pairs) {
          m = Greater(x, f0)  at = NonZero(m)  t = Transpose(at)  a = GatherND(x, t)
          r = Relu(x)  again = NonZero(r)  t2 = Transpose(again)  b = GatherND(r, t2)
          y = Mul(a, b)  a1 = Unsqueeze(a, v1)  b1 = Unsqueeze(b, v1)
          pairs = Concat<axis = 1>(a1, b1) }""",
        _each("x", [normal(70, 5), -abs(normal(2, 5)), normal(0, 5), np.eye(1, 5, dtype="f")]),
        {"N": range(71)},
    ),
    "sizes that are computed from data": Case(
        """(float[6] x) => (int64[?] steps, float[?] best, float[?, 6] tiled, float[?] fine) {
          m = Greater(x, f0)  w = Cast<to = 7>(m)  k = ReduceSum(w)  n = Squeeze(k)
          back = Neg(i1)  steps = Range(n, back, back)  best, where = TopK(x, k)
          shape = Concat<axis = 0>(k, v1)  tiled = Expand(x, shape)
          top = ReduceMax<keepdims = 0>(x)  fine = Range(f0, top, half) }""",
        _each("x", [normal(6) + 1, -abs(normal(6)), abs(normal(6))]),
    ),
    "distinct elements and rows": Case(
        """(int64[N, 2] x) => (int64[?] a, int64[?] b, int64[?] c, int64[?] d,
          int64[?, 2] e, int64[?] f, int64[?] g, int64[?] h) {
          a, b, c, d = Unique(x)  e, f, g, h = Unique<axis = 0, sorted = 0>(x) }""",
        _each("x", [normal(n, 2, scale=2, dtype=np.int64) for n in (16, 1, 9)]),
        {"N": range(1, 17)},
    ),
    "suppression in batches and classes": Case(
        """(float[2, 150, 4] boxes, float[2, 3, 150] scores, int64[1] most, float[1] iou,
          float[1] least) => (int64[?, 3] y) {
          y = NonMaxSuppression(boxes, scores, most, iou, least) }""",
        [
            {
                "boxes": random_boxes(2, 150, size=40),
                "scores": normal(2, 3, 150).round(1),
                "most": np.array([most]),
                "iou": np.float32([iou]),
                "least": np.float32([least]),
            }
            for most, iou, least in (
                (2**63 - 1, 0.3, -9),
                (70, 0.6, -1),
                (5, 0, 0.5),
                (0, 0.5, 0),
                (9, 0.5, 99),
            )
        ],
    ),
    "a detector's post-processing": Case(
        """(float[100, 4] boxes, float[100] scores)
          => (float[?, 4] kept, float[?] best, int64[?] rank) {
          m = Greater(scores, half)  at = NonZero(m)  flat = Squeeze(at, v0)
          s = Gather(scores, flat)  b = Gather(boxes, flat)
          n = Shape(s)  both = Concat<axis = 0>(n, twenty)  k = ReduceMin(both)
          top, order = TopK(s, k)  sorted = Gather(b, order)
          shape = Concat<axis = 0>(v1, v1, last)  s3 = Reshape(top, shape)
          b3 = Unsqueeze(sorted, v0)  chosen = NonMaxSuppression(b3, s3, twenty, half)
          column = Gather<axis = 1>(chosen, v2)  all = Reshape(column, last)
          few = Slice(all, v0, twelve)  kept = Gather(sorted, few)  best = Gather(top, few)
          size = Size(few)  rank = Range(i0, size, i1) }""",
        _each(
            "scores",
            [normal(100), normal(100) - 1, -abs(normal(100))],
            boxes=random_boxes(100, size=90),
        ),
        weights={"twenty": np.array([20]), "twelve": np.array([12])},
    ),
    "sequences whose items are known": Case(
        """(float[5, 2] x, int64 at) => (float[?, 2] y, float[?, 2] one, int64 n, bool has) {
          two = Squeeze(v2)  s = SplitToSequence(x, two)  m = Neg(x)  t = SequenceInsert(s, m, i1)
          u = SequenceErase(t, i0)  o = Optional(u)  has = OptionalHasElement(o)
          w = OptionalGetElement(o)  y = ConcatFromSequence<axis = 0>(w)
          one = SequenceAt(w, at)  n = SequenceLength(w) }""",
        _each("at", [0, 1, -1], x=normal(5, 2)),
    ),
    "a list that a loop appends to": Case(
        """(float[N, 4] x) => (float[4, ?] y, float[?] z) {
          rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)  none = SequenceEmpty()
          s, t = Loop(n, yes, none, none)
            <body = g (int64 i, bool c, seq(float[4]) a, seq(float[?]) b)
            => (bool d, seq(float[4]) a2, seq(float[?]) b2) {
              d = Identity(c)  r = SequenceAt(rows, i)  e = Exp(r)  a2 = SequenceInsert(a, e)
              m = Greater(r, f0)  k = Compress(r, m)  b2 = SequenceInsert(b, k, i0) }>
          y = ConcatFromSequence<axis = 1, new_axis = 1>(s)
          z = ConcatFromSequence<axis = -1>(t) }""",
        _each("x", [normal(5, 4), normal(1, 4), -abs(normal(2, 4))]),
        {"N": range(1, 6)},
    ),
    "chunks through a map and a branch": Case(
        """(float[2, N] x, bool c) => (float[2, ?] y) {
          two = Squeeze(v2)  s = SplitToSequence<axis = 1>(x, two)
          t = SequenceMap(s, half) <body = g (float[2, ?] a, float k) => (float[2, ?] b) {
            p = Softmax(a)  b = Mul(p, k) }>
          u = If(c) <then_branch = t () => (seq(float[2, ?]) q) { q = SequenceErase(t, i0) },
                     else_branch = e () => (seq(float[2, ?]) r) { r = SequenceConstruct(x, x) }>
          y = ConcatFromSequence<axis = 1>(u) }""",
        [{"x": normal(2, n), "c": np.array(c)} for n, c in ((7, True), (4, True), (3, False))],
        {"N": range(3, 8)},
    ),
    "pieces of sizes from data": Case(
        """(float[2, N] x, int64[K] sizes) => (float[2, ?] y) {
          s = SplitToSequence<axis = 1>(x, sizes)  t = SequenceErase(s, i1)
          y = ConcatFromSequence<axis = 1>(t) }""",
        [{"x": normal(2, sum(n)), "sizes": np.array(n)} for n in ([2, 3, 0, 1], [1, 1])],
        {"N": range(1, 9), "K": range(1, 5)},
    ),
    "pieces of one size": Case(
        """(float[N, 2] x) => (float[1, 2] y) {
          n = Shape<end = 1>(x)  ones = ConstantOfShape<value = int64[1] {1}>(n)
          s = SplitToSequence(x, ones)  at = Neg(i1)  y = SequenceAt(s, at) }""",
        _each("x", [normal(3, 2), normal(1, 2)]),
        {"N": range(1, 4)},
    ),
    "bounds whose product passes 32 bits": Case(
        """(float[100] x, int64 n) => (float[?] sums, float[?] best) {
          rows = Loop(n, yes) <body = g (int64 i, bool c) => (bool d, float[100] r) {
            d = Identity(c)  f = Cast<to = 1>(i)  r = Add(x, f) }>
          flat = Reshape(rows, last)  m = Greater(flat, f1)  k = Compress(flat, m)
          sums = CumSum(flat, i0)  size = Shape(k)  best, at = TopK(k, size) }""",
        _each("n", [3, 1], x=normal(100)),
    ),
    "the best few of many": Case(
        """(float[N, 2] x) => (float[3, 2] y, int64[3, 2] at) { y, at = TopK<axis = 0>(x, k) }""",
        _each("x", [normal(n, 2).round(1) for n in (64, 3, 37, 9)]),
        {"N": range(3, 65)},
        {"k": np.array([3])},
    ),
    "an LSTM over a sequence of any length": Case(
        """(float[T, 3, 4] x, int32[3] lengths) => (float[T, 2, 3, 5] y, float[2, 3, 5] h) {
          y, h = LSTM<hidden_size = 5, direction = "bidirectional">(x, w, r, b, lengths) }""",
        [{"x": normal(t, 3, 4), "lengths": np.int32([t, 1, -(-t // 2)])} for t in (30, 1, 4)],
        {"T": range(1, 41)},
        {"w": normal(2, 20, 4), "r": normal(2, 20, 5, scale=0.5), "b": normal(2, 40)},
    ),
    "a long GRU with other activations": Case(
        """(float[20, 2, 4] x) => (float[20, 1, 2, 5] y, float[1, 2, 5] h) {
          y, h = GRU<hidden_size = 5, direction = "reverse", activation_alpha = [0.3, 0.8],
            activation_beta = [0.4, 0.7],
            activations = ["HardSigmoid", "ScaledTanh"]>(x, w, r) }""",
        [{"x": normal(20, 2, 4)}],
        weights={"w": normal(1, 15, 4), "r": normal(1, 15, 5, scale=0.5)},
    ),
}
