"""Every format computes the evaluator's bits."""

import itertools

import numpy as np
import pandas as pd
import pytest

from sbbgpu import Programs
from sbbgpu.backends import feature_kinds
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.teams import Teams
from sbbgpu.tables import features
from sbbgpu.tables.columns import Columns
from tests.backends import samples
from tests.exports import made_up
from tests.exports.running import STRICT, C, Onnx, Python, assert_agrees, assert_same_scores

PORTABLE = [*STRICT, "-U__linux__"]  # leaves out the use of x86's FMA instruction


def random_model(opcodes=tuple(OPERATORS), n_programs=200):
    singles = [samples.one_instruction(opcode).code[0] for opcode in opcodes]
    others = samples.programs(n_programs, opcodes=opcodes).code
    return made_up.bidding(Programs.from_rows([*singles, *others]))


def test_random_programs_with_every_operator(exported):
    model = random_model()
    assert_same_scores(exported(model), model, samples.points(5000))


def test_random_programs_on_awkward_values(exported):
    """ONNX rounds an FMA twice, which shows where short constants meet such values."""
    fused = ("addmul", "vote") if exported.format is Onnx else ()
    model = random_model(tuple(op for op, each in OPERATORS.items() if each.name not in fused))
    pairs = np.array(list(itertools.product(samples.awkward_values(), repeat=2)))
    X = np.concatenate([made_up.hard_points(1000), np.pad(pairs, [(0, 0), (0, 3)])])
    assert_same_scores(exported(model), model, X)


@pytest.mark.parametrize("n_programs", [40, 200])
@pytest.mark.parametrize(
    "flags",
    [[*STRICT, "-O0"], [*PORTABLE, "-O2"], ["-O2", "-march=native"], ["-O3", "-xc++"]],
    ids=["unoptimised", "portable", "native", "c++"],
)
def test_compiler_flags_change_nothing(compiler, flags, n_programs, tmp_path):
    model = random_model(n_programs=n_programs)
    assert_same_scores(C(model, tmp_path, flags), model, made_up.hard_points(500))
    assert ("sbb_waves" in (tmp_path / "model.c").read_text()) == (n_programs == 200)


def test_fma_rounds_once_without_the_instruction(compiler, tmp_path):
    """Each product lies halfway between two float32s, and only a tiny addend breaks the tie."""
    model = made_up.bidding(Programs.parse(["r0 = x0; r0 = r0 + 3 * x1", "r0 = x2"]))
    factors = 1 + np.arange(1, 9, 2) * 2.0**-23
    rows = itertools.product([2.0**-80, -(2.0**-80), 0], [*factors, *-factors], [0], [0], [0])
    X = np.array(list(rows))
    assert (np.float32(X[:, 0] + 3 * X[:, 1]) != model._run_model(X, np.transpose)[:, 0]).sum() == 8
    assert_same_scores(C(model, tmp_path, [*PORTABLE, "-O2"]), model, X)
    assert_same_scores(Python(model, tmp_path), model, X)


@pytest.mark.parametrize("rounded", [[], [0]])
def test_every_kind_of_feature(exported, rounded):
    specs = [
        (0, feature_kinds.SCALED, 1e9 + 0.1, 3e-3, 1e9),
        (0, feature_kinds.SQUASHED, 0.3, 0.7, -2),
        (0, feature_kinds.IS_MISSING, 0, 1, 0),
        (2, feature_kinds.SCALED, 0, 1, -1),
        (2, feature_kinds.IS_MISSING, 0, 1, 0),
        (2, feature_kinds.IS_CATEGORY, 1, 1, 0),
        (2, feature_kinds.RATED, 4, 3, 0),
        (2, feature_kinds.RATED, 1, 2, 1),
    ]
    kinds = {kind for kind in vars(feature_kinds).values() if type(kind) is int}
    assert {kind for _, kind, *_ in specs} == kinds
    model = made_up.bidding(
        Programs.parse([f"r0 = x{j}" for j in range(len(specs))]),
        features=features.Features(
            np.array(specs, features.FEATURE), np.float32(range(1, 8)) / 7, np.int32(rounded)
        ),
        columns=Columns(["number", "idle", "text"], {1: ["x"], 2: ["a", "b", "c"]}),
    )
    numbers = np.append(made_up.hard_points(100)[:, 0], 1e9 + np.arange(50) / 7)
    texts = np.resize(np.array(["a", "b", "c", "unseen", None]), len(numbers))
    X = pd.DataFrame({"number": numbers, "idle": "x", "text": texts})
    assert_same_scores(exported(model), model, X)


@pytest.mark.parametrize("root", [0, 10, 11])
def test_auctions_defer_and_give_ties_to_the_first(exported, root):
    programs = samples.programs(30, seed=root, width=6)
    members, actions = samples.teams(12, len(programs), seed=root)
    form = Hierarchy(programs, Teams.of(members, len(programs)), actions, np.array([root]))
    model = made_up.classifier(form, list("abcd"))
    assert_agrees(exported(model), model, made_up.hard_points(200))


def test_a_model_that_reads_nothing(exported):
    programs = Programs.parse(["r0 = 1", "r0 = 2", "r0 = 2"])
    auction = Hierarchy(programs, Teams.of([[0, 1, 2]], 3), np.arange(3), np.array([0]))
    for model in (made_up.bidding(programs), made_up.classifier(auction, range(3))):
        assert exported(model).predict(samples.points(2)).tolist() == [1, 1]


def test_probabilities_of_scores_far_apart(exported):
    model = made_up.bidding(Programs.parse(["r0 = x0", "r0 = x1; r0 = r0 * 300", "r0 = x2"]))
    assert_agrees(exported(model), model, made_up.hard_points(300))
