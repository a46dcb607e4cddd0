"""The layout algebra, checked against packed arrays."""

import math
import random

import numpy as np
import pytest
from clathe.dialects.layout import Layout, Piece, at_index, index_variables
from clathe.errors import Error
from clathe.runtime import expr

SEEDS = range(10)
NAMED = [
    ("nchw", (2, 3, 4, 5)),
    ("nhwc", (2, 3, 4, 5)),
    ("nChw16c", (2, 19, 2, 3)),
    ("Acdb16a", (20, 3, 3, 3)),
    ("(NHW)C128(nhw)64c", (2, 3, 9, 9)),
    ("acbd", (2, 3, 5, 4)),
    ("nh[1,1]w[1,2]c", (1, 3, 4, 5)),
    ("BA2a4b2a", (7, 9)),
]


def addresses(layout, shape):
    """Where ``pack`` puts each element."""
    packed = layout.pack(np.arange(1, math.prod(shape) + 1).reshape(shape)).ravel()
    return np.argsort(packed)[np.count_nonzero(packed == 0) :].reshape(shape)


def random_case(rng):
    shape = tuple(rng.choices([1, 1, 2, 3, 4, 4, 6, 8], k=rng.randint(1, 4)))
    groups = []
    for dim in sorted(range(len(shape)), key=lambda dim: dim + rng.choice([0, 0, 4, -2.5])):
        groups.append((*groups.pop(), dim) if groups and rng.random() < 0.2 else (dim,))
    pieces = [Piece(dims) for dims in groups]
    for dims in rng.choices(groups, k=rng.choice([0, 0, 1, 1, 2])):
        place = rng.randint(pieces.index(Piece(dims)) + 1, len(pieces))
        pieces.insert(place, Piece(dims, rng.choice([1, 2, 2, 3, 4, 8])))
    padded = [dims[0] for dims in groups if len(dims) == 1 and rng.random() < 0.05]
    return Layout(tuple(pieces), tuple((dim, 1, rng.randrange(3)) for dim in sorted(padded))), shape


def random_factors(rng, count):
    shape = []
    while count > 1 or not shape:
        shape.append(rng.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= shape[-1]
    return tuple(shape)


def check_addresses(layout, shape, rng):
    expected = addresses(layout, shape)
    assert layout.pack(expected).shape == layout.physical_shape(shape)
    assert np.array_equal(layout.unpack(layout.pack(expected), shape), expected)
    symbolic = (expr.symbol("n", 1, 32), *shape[1:])
    formula = layout.address(symbolic, index_variables(symbolic))
    for _ in range(8):
        index = tuple(rng.randrange(extent) for extent in shape)
        assert layout.address(shape, index) == expected[index], (str(layout), shape)
        assert expr.evaluate(at_index(formula, index), {"n": shape[0]}) == expected[index]


@pytest.mark.parametrize(("text", "shape"), NAMED)
def test_named_layouts(text, shape):
    assert str(Layout.parse(text)) == text
    check_addresses(Layout.parse(text), shape, random.Random(0))


@pytest.mark.parametrize("seed", SEEDS)
def test_addresses_and_text(seed):
    rng = random.Random(seed)
    for _ in range(30):
        layout, shape = random_case(rng)
        assert Layout.parse(str(layout)) == layout
        check_addresses(layout, shape, rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_views_keep_addresses(seed):
    rng = random.Random(seed)
    for _ in range(150):
        layout, shape = random_case(rng)
        expected, order = addresses(layout, shape), rng.sample(range(len(shape)), len(shape))
        turned = expected.transpose(order)
        assert np.array_equal(addresses(layout.transposed(order), turned.shape), turned)
        new = random_factors(rng, math.prod(shape))
        if reshaped := layout.reshaped(shape, new):
            case = (str(layout), shape, new)
            assert Layout.parse(str(reshaped)) == reshaped, case
            assert reshaped.size(new) == layout.size(shape), case
            assert np.array_equal(addresses(reshaped, new), expected.reshape(new)), case


@pytest.mark.parametrize("seed", SEEDS)
def test_same_memory(seed):
    rng = random.Random(seed)
    for _ in range(300):
        (first, shape), (second, _) = random_case(rng), random_case(rng)
        if first.rank == second.rank:
            equal = np.array_equal(addresses(first, shape), addresses(second, shape))
            if first.is_order and second.is_order:
                assert first.same_memory(second, shape) == equal
            assert equal or not first.same_memory(second, shape)


@pytest.mark.parametrize("batch", [2, expr.symbol("n", 1, 8)])
def test_heads_split_and_merge_in_place(batch):
    tokens, heads = (batch, 7, 32), (batch, 7, 4, 8)
    split = Layout.plain(3).reshaped(tokens, heads).transposed((0, 2, 1, 3))
    assert str(split) == "acbd"
    assert split.transposed((0, 2, 1, 3)).reshaped(heads, tokens) == Layout.plain(3)
    assert str(Layout.parse("acbd").reshaped(heads, tokens)) == "aCb8c"
    assert str(Layout.parse("aCb8c").reshaped(tokens, heads)) == "acbd"
    assert str(Layout.parse("nhwc").reshaped((batch, 8, 3, 3), (batch, 8, 9))) == "acb"


@pytest.mark.parametrize("text", ["nchh", "abd", "16cnchw", "nChw0c", "n-c", "(ab)4a"])
def test_bad_text(text):
    with pytest.raises(Error, match="not a layout"):
        Layout.parse(text)
