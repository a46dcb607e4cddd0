"""Merges the two sorted parts of each run.

A lane writes one stretch of the result. It bisects for how many of the entries before its stretch
come from the first part, and merges from there.
"""

from __future__ import annotations

from ...dialects import nn
from ...runtime import dtypes, expr
from ...runtime.target import Target
from .generator import GPU_LANES, Job, require_short_axes
from .lines import CPU_TILE_ELEMENTS, AlongAxes, Lines, entry
from .values import Value, below

_GPU_STRETCH = 8


class Merge(AlongAxes):
    name = "merge"

    def accepts(self, group: nn.Group, target: Target) -> bool:
        return isinstance(group.anchor, nn.SortOp) and group.anchor.sorted is not None

    def generate(self, job: Job) -> None:
        op, lines = job.group.anchor, Lines(job)
        assert isinstance(op, nn.SortOp) and op.sorted
        require_short_axes(op)
        lanes, stretch = (GPU_LANES, _GPU_STRETCH) if job.target.is_gpu else (1, CPU_TILE_ELEMENTS)
        most = expr.minimum(lines.shape[op.axis], op.most_kept)
        stretches = expr.ceil_div(most, stretch)
        body = job.kernel(lanes, expr.ceil_div(lines.count * stretches, lanes))
        k = body.k
        number = k.tile * lanes + k.lane
        with k.when(below(number, lines.count * stretches)):
            line, turn = expr.delinearise(number, [lines.count, stretches])
            run, first = lines.run(line), turn * stretch
            kept, end = expr.minimum(run.length, op.most_kept), k.index_value(run.length)
            middle, done = end.min(op.sorted.data), k.index_value(first)

            def read(place: Value, limit: Value) -> Value:
                """From the limit on, more than any entry."""
                inside = k.as_index(place.min(end - 1), 0, max(op.longest_run - 1, 0))
                position = run.start + inside
                value = entry(body.read(op.input, run.at(position)), position)
                return (place < limit).select(value, dtypes.i64.limits[1])

            with k.when(below(first, kept)):
                left, right = k.private(dtypes.i32), k.private(dtypes.i32)
                left[0], right[0] = (done - (end - middle)).max(0), done.min(middle)
                with k.loop(op.sorted.data.bit_length()):
                    low, high = left[0], right[0]
                    with k.given(low < high):
                        probe = low + (high - low >> 1)
                        taken = read(probe, middle) < read(middle + (done - probe) - 1, end)
                        left[0], right[0] = taken.select(probe + 1, low), taken.select(high, probe)
                right[0] = middle + (done - left[0])
                with k.loop(expr.minimum(kept - first, stretch)) as step:
                    a, b = read(left[0], middle), read(right[0], end)
                    body.finish(run.at(run.line[op.axis] * op.most_kept + first + step), a.min(b))
                    from_left = (a < b).to(dtypes.i32)
                    left[0], right[0] = left[0] + from_left, right[0] + 1 - from_left
