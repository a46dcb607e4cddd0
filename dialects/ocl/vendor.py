"""Vendor instructions as ops."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ...runtime import dtypes
from ..attributes import (
    IntAttr,
    TextAttr,
)
from ..plain_op import require
from .body import BodyOp, PrivateOp, ValueType, Vector, vector_of


@irdl_op_definition
class DotOp(BodyOp):
    """Adds to each lane of the sums the products of the elements that two words hold.

        %sums = ocl.dot %before, %a, %b of="quads" : !ocl.value<i32, 16>

    ``pairs`` are i16 times i16 (``vpmaddwd``), and ``quads`` u8 times i8 (``vpdpbusd``). Neither
    saturates. ``bytes`` (``vpmaddubsw``) are as quads, but each half of a word is a sum of its own,
    in 16 bits, and the two products that it gains saturate. ``bf16`` (``vdpbf16ps``) adds pairs to
    f32, and may take subnormal numbers as zero.

    Where the driver does not reach the instruction, a twin computes the same.
    """

    name = "ocl.dot"
    of = prop_def(TextAttr)
    result = result_def(ValueType)
    traits = traits_def(Pure())
    SIGNATURE: ClassVar[tuple[str, int]] = ("vvv", 0)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        kinds = "pairs", "quads", "bytes", "bf16"
        require(self.of.data in kinds, f"expected one of {', '.join(kinds)}")
        words = Vector(dtypes.i32, vector_of(self.result).width)
        sums = Vector(dtypes.f32, words.width) if self.of.data == "bf16" else words
        found = [vector_of(value) for value in (self.result, *self.operands)]
        require(found == [sums, sums, words, words], f"expected sums of {sums} and two of {words}")


class VendorOp(BodyOp):
    """An NVIDIA instruction. On other devices a twin in plain OpenCL C computes the same, with the
    same fragment layout. A twin may hold barriers, so all lanes of the group must reach the op."""


@irdl_op_definition
class ShuffleOp(VendorOp):
    """The f32 of the lane whose number differs from this one's by ``xor``."""

    name = "ocl.shuffle"
    xor = prop_def(IntAttr)
    result = result_def(ValueType)
    SIGNATURE: ClassVar[tuple[str, int]] = ("v", 0)


@irdl_op_definition
class CopyAsyncOp(VendorOp):
    """Starts to copy 16 bytes, or zeros: ``ocl.copy_async %local, %global, %mask [to, from]``.

    With ``bytes``, it copies 4 or 8.
    """

    name = "ocl.copy_async"
    bytes = opt_prop_def(IntAttr)
    SIGNATURE: ClassVar[tuple[str, int]] = ("prm", 2)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        require(self.bytes is None or self.bytes.data in (4, 8), "expected 4 or 8 as bytes")


@irdl_op_definition
class CopyCommitOp(VendorOp):
    """Closes a batch of this lane's copies."""

    name = "ocl.copy_commit"


@irdl_op_definition
class CopyWaitOp(VendorOp):
    """Waits until at most ``pending`` of this lane's batches are unfinished."""

    name = "ocl.copy_wait"
    pending = prop_def(IntAttr)


@irdl_op_definition
class LoadMatrixOp(VendorOp):
    """``ldmatrix``: four matrices of 8 rows of 16 bytes, whose rows the 32 lanes point to."""

    name = "ocl.load_matrix"
    transposed = opt_prop_def(IntAttr)
    result = result_def(ValueType)
    SIGNATURE: ClassVar[tuple[str, int]] = ("r", 1)


@irdl_op_definition
class MmaOp(VendorOp):
    """``mma.sync`` into four private sums: ``ocl.mma %sums, %a, %b [first sum]``.

    It is m16n8k16 on 16-bit floats, and m16n8k32 on 8-bit integers.
    """

    name = "ocl.mma"
    SIGNATURE: ClassVar[tuple[str, int]] = ("pvv", 1)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        a, b = map(vector_of, self.operands[1:3])
        fragments = a.dtype is b.dtype and a.dtype in (dtypes.f16, dtypes.bf16)
        fragments |= {a.dtype, b.dtype} <= {dtypes.i8, dtypes.u8}
        sized = (a.bytes, b.bytes) == (16, 8)
        require(fragments and sized, "expected 16 and 8 bytes of 16-bit floats or 8-bit integers")


@irdl_op_definition
class GroupMmaOp(VendorOp):
    """``wgmma``: 128 lanes start to add 64 rows times ``columns``, 32 bytes deep, to their sums.

    Both operands lie in local memory in swizzled rows of 128 bytes, and may start at any row:
    ``ocl.group_mma %sums, %a, %b [first sum, start of a, start of b] columns=128``.
    With ``fresh``, the product takes the place of the sums.
    """

    name = "ocl.group_mma"
    columns = prop_def(IntAttr)
    fresh = opt_prop_def(IntAttr)
    SIGNATURE: ClassVar[tuple[str, int]] = ("prr", 3)


@irdl_op_definition
class GroupMmaHeldOp(VendorOp):
    """As ``ocl.group_mma`` on 16-bit floats, with a left operand that the lanes hold as for
    ``ocl.mma``: ``ocl.group_mma_held %sums, %a, %b [first sum, start of b] columns=64``.

    Each of the 16 swizzled rows of the right operand runs along the columns, up to 64 of them.
    """

    name = "ocl.group_mma_held"
    columns = prop_def(IntAttr)
    SIGNATURE: ClassVar[tuple[str, int]] = ("pvr", 2)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        left = vector_of(self.operands[1])
        require(left.dtype in (dtypes.f16, dtypes.bf16) and left.width == 8, "expected 8 halves")
        require(self.columns.data in range(8, 65, 8), "expected columns in 8s up to 64")


@irdl_op_definition
class GroupSyncOp(VendorOp):
    """Orders ``ocl.group_mma`` with what is around it.

    ``publish`` makes the lane's writes to local memory visible to it, ``begin`` and ``commit``
    enclose a batch, and ``wait`` lets at most ``pending`` batches go on.
    """

    name = "ocl.group_sync"
    step = prop_def(TextAttr)
    pending = opt_prop_def(IntAttr)
    SIGNATURE: ClassVar[tuple[str, int]] = ("p", 0)

    def verify_(self) -> None:
        BodyOp.verify_(self)
        require(self.step.data in ("publish", "begin", "commit", "wait"), "unknown step")
        require(isinstance(self.operands[0].owner, PrivateOp), "expected the private sums")
