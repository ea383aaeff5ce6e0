"""The scalar program for single rows, against the evaluator."""

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.models.one_row import RowProgram
from sbbgpu.programs.lowering import Jobs
from tests.backends import samples


@pytest.mark.parametrize(
    "programs",
    [samples.programs(200), Programs.parse(["r0 = 2", "r0 = x3", ""])],
    ids=["every operator", "no step"],
)
def test_it_gives_the_bits_of_the_evaluator(programs):
    awkward = np.random.default_rng(0).choice(samples.awkward_values(), (50, samples.N_FEATURES))
    evaluator = Evaluator(np.concatenate([samples.points(50), awkward]), "cpu")
    program = RowProgram.of(Jobs.bids(programs.code), samples.N_FEATURES)
    bids = program.run(evaluator.table[:, :100].copy())
    samples.assert_same_bits(bids, evaluator.bids(programs))
