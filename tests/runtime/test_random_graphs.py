"""Fusion, layout, memory planning and plan reuse, against ORT on graphs that nobody designed."""

import os

import numpy as np
import pytest

from harness import ON_GPU, assert_close, instruction_sets, on_ort, on_strobe
from random_graphs import RandomGraph
from random_layers import RandomNetwork

pytestmark = pytest.mark.both_devices

SETS = instruction_sets()
# A count, or FIRST:END. On a GPU each graph compiles dozens of kernels.
SEEDS = os.environ.get("STROBE_RANDOM_GRAPHS", "36" if ON_GPU else "400")
TOLERANCE = 2e-4


@pytest.mark.parametrize("seed", range(*map(int, SEEDS.split(":"))))
def test_fused_and_unfused_match_ort_at_every_size(seed):
    # With fewer kinds of node, those that fuse meet each other more often.
    graph = (RandomNetwork if seed % 3 else RandomGraph)(seed)
    model, cpu_isa = graph.model(), SETS[seed // 3 % len(SETS)]
    # Unfused graphs have the most kernels to compile.
    fusions = (True,) if ON_GPU and seed % 7 else (True, False)
    sessions = [on_strobe(model, cpu_isa=cpu_isa, fusion=fusion) for fusion in fusions]
    theirs = on_ort(model)
    for feeds in graph.feeds():
        expected = theirs.run(None, feeds)
        for session in sessions:
            for got, want in zip(session.run(None, feeds), expected, strict=True):
                # A result that cancels to zero is all rounding error, which long sums add up.
                cancels = np.abs(want).max(initial=0) < TOLERANCE
                assert_close([got], [want], TOLERANCE * (5 if cancels else 1))
