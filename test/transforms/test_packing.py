import itertools
import random

import pytest
from clathe.transforms.packing import Lifetime, extent, pack, peak


def random_blocks(seed, count):
    rng = random.Random(seed)
    firsts = [rng.randrange(count) for _ in range(count)]
    return [Lifetime(n, n + rng.choice((0, 1, 1, 2, 9)), 128 * rng.randrange(9)) for n in firsts]


@pytest.mark.parametrize("seed", range(30))
def test_live_blocks_never_overlap(seed):
    blocks = random_blocks(seed, 40)
    offsets = pack(blocks)
    for (a, i), (b, j) in itertools.combinations(zip(blocks, offsets), 2):
        if a.first <= b.last and b.first <= a.last:
            assert min(i + a.size, j + b.size) <= max(i, j)
    assert all(offset >= 0 and offset % 128 == 0 for offset in offsets)
    assert peak(blocks) <= extent(blocks, offsets) <= 1.15 * peak(blocks)


def test_peak_counts_both_ends_of_a_lifetime():
    assert peak([Lifetime(0, 1, 3), Lifetime(1, 2, 4), Lifetime(2, 2, 1)]) == 7


def test_a_chain_that_largest_first_packs_badly():
    blocks = [Lifetime(n, n + 1, size) for n, size in enumerate((5, 3, 3, 5))]
    assert extent(blocks, pack(blocks)) == 8


def test_nothing_to_pack():
    assert (pack([]), peak([])) == ([], 0)
