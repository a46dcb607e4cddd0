"""An extension of clathe: the greatest element so far along an axis. See docs/extending.md."""

from dataclasses import dataclass

import numpy as np
from clathe import extend
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def


@irdl_op_definition
class RunningMaxOp(extend.TensorOp):
    name = "nn.running_max"
    input = operand_def(extend.TensorType)
    axis = prop_def(extend.IntAttr)
    result = result_def(extend.TensorType)

    def infer_shape(self):
        x = extend.info(self.input)
        extend.require(0 <= self.axis.data < x.rank, f"there is no axis {self.axis.data}")
        return x.shape

    def evaluate(self, operands, sizes):
        return np.maximum.accumulate(operands[0], self.axis.data)


class RunningMaxKernel(extend.Generator):
    name = "running-max"

    def accepts(self, group, target):
        return isinstance(group.anchor, RunningMaxOp)

    def generate(self, job):
        op = job.group.anchor
        axis, shape = op.axis.data, op.info.shape

        def at(index, position):
            return (*index[:axis], position, *index[axis + 1 :])

        def line(body, start):
            best = body.k.private(op.info.dtype.compute)
            with body.k.loop(shape[axis]) as step:
                x = body.read(op.input, at(start, step))
                with body.k.when(-step):
                    best[0] = x
                best[0] = best[0].max(x)
                body.finish(at(start, step), best[0])

        extend.each_index(job, at(shape, 1), line, work=shape[axis])


@dataclass(frozen=True)
class MergeRunningMax(extend.GraphPass):
    name = "merge-running-max"

    def run(self, graph, module):
        for op in extend.ops_of(graph, RunningMaxOp):
            earlier = extend.producer(op.input, RunningMaxOp)
            if earlier and earlier.axis == op.axis and earlier.info == op.info:
                extend.replace(op, [earlier.value])


def convert(b, node):
    return b.emit(RunningMaxOp, [node[0]], axis=node.axis())


EXTENSION = extend.Extension(
    "running-max",
    ops=[RunningMaxOp],
    kernels=[RunningMaxKernel()],
    passes=[extend.After("simplify-graph", MergeRunningMax)],
    onnx=[extend.OnnxOperator("com.example", "RunningMax", convert, attributes={"axis": -1})],
)
