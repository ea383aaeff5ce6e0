"""Stacks with trees give the library's bits in every format."""

import re
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

from sbbgpu import Programs, export
from sbbgpu.backends import feature_kinds
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.trees import SPLIT, Trees
from sbbgpu.tables import features
from sbbgpu.tables.columns import Columns
from tests.backends import samples
from tests.deep import random_trees, with_trees
from tests.exports import made_up
from tests.exports.running import C, Onnx, assert_agrees, assert_same_scores, compile_c
from tests.problems import messy_problem, problem, quick


def without_voters(trees, n_outputs, **parts):
    stack = replace(Stack.of([], np.arange(n_outputs) / 7), trees=trees)
    return made_up.classifier(stack, range(n_outputs), **parts)


def stumps(texts, thresholds):
    """A tree per program, which adds 1 to an output of its own if it wins, and else -1."""
    splits = np.array([(0, i, x, 0) for i, x in enumerate(thresholds)], SPLIT)
    outputs, actions = np.arange(len(texts), dtype=np.int32), np.float32([-1, 1] * len(texts))
    return Trees(outputs, np.ones_like(outputs), splits, actions, Programs.parse(texts))


def reading(specs, rates=()):
    return features.Features(np.array(specs, features.FEATURE), np.float32(rates))


@pytest.fixture(scope="module")
def large():
    """Its programs use every operator, and its last tree is the deepest possible."""
    trees = random_trees(400, 255, samples.N_FEATURES, 3)
    trees = replace(trees, programs=samples.programs(len(trees.programs), width=12))
    splits = np.array([(j, 0, j / 100 - 2, 0) for j in range(255)], SPLIT)
    actions = np.arange(256, dtype=np.float32) / 99
    chain = Trees(np.int32([1]), np.int32([255]), splits, actions, Programs.parse("r0 = x0"))
    model = without_voters(Trees.join([trees, chain]), 4)
    assert model.n_instructions_ > 100_000
    return model


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_trees_after_voters(exported, kind):
    model = with_trees(quick(kind).fit(*problem(kind)), 30, 20)
    assert_agrees(exported(model), model, made_up.hard_points(200))


def test_two_classes_with_text_columns(exported):
    model = with_trees(quick("auto").fit(*messy_problem("auto")), 70, 3)
    model.model_.form.trees.outputs[:] = 1
    X = messy_problem("auto", seed=1)[0]
    X.loc[::7, "colour"] = "mauve"
    assert_agrees(exported(model), model, X)


def test_rates_are_read_and_counted(exported, tmp_path):
    """The first feature is idle, so the trees' features are renumbered."""
    specs = [(0, feature_kinds.SCALED, 0, 1, 0), (1, feature_kinds.RATED, 0, 3, 0)]
    model = without_voters(
        stumps(["r0 = x1", "r0 = x1; r0 = r0 * x1"], [0.2, 0.2]),
        2,
        features=reading(specs, [0.1, -0.9, 0.3]),
        columns=Columns(["idle", "text"], {1: ["a", "*/", '"""']}),
    )
    X = pd.DataFrame({"idle": 0.0, "text": ["a", "*/", '"""', "unseen", None]})
    assert_same_scores(exported(model), model, X)
    for path in (tmp_path / "model.c", tmp_path / "model.py"):
        export(model, path)
        assert f" of {model.model_.form.n_instructions + 3} instructions" in path.read_text()


def test_a_bid_that_equals_its_threshold_loses(exported):
    edges = np.float32([0, 0.1, -3e30])
    model = without_voters(stumps(["r0 = x0"] * 3 + ["r0 = 2"], [*edges, 2]), 4)
    values = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -np.inf), [-0.0]])
    X = np.tile(values[:, None], samples.N_FEATURES)
    assert (model._run_model(X, np.transpose)[[0, 1, 2, 0], range(4)] < 0).all()
    assert_same_scores(exported(model), model, X)


def test_a_large_model(exported, large):
    assert_same_scores(exported(large), large, samples.points(600))


@pytest.mark.parametrize(("suffix", "limit"), [("c", 19), ("py", 8), ("onnx", 15)])
def test_bytes_per_instruction(large, suffix, limit, tmp_path):
    export(large, path := tmp_path / f"model.{suffix}")
    assert path.stat().st_size < limit * large.n_instructions_


def test_onnx_ignores_the_batch_size_and_the_threads(large, tmp_path):
    loaded, X = Onnx(large, tmp_path), samples.points(300).astype(float)
    onnx.checker.check_model(loaded.proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    threaded = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    expected = loaded.predict_proba(X)
    for n_rows in (0, 1, 7, 300):
        np.testing.assert_array_equal(threaded.run(None, {"X": X[:n_rows]})[1], expected[:n_rows])


def test_no_onnx_root_looks_like_a_lone_leaf_to_older_runtimes(tmp_path):
    proto = Onnx(without_voters(random_trees(200, 2, samples.N_FEATURES, 20), 20), tmp_path).proto
    [loop] = (node for node in proto.graph.node if node.op_type == "Loop")
    ensembles = [node for node in loop.attribute[0].g.node if node.op_type == "TreeEnsemble"]
    assert ensembles
    for node in ensembles:
        ints = {attribute.name: np.array(attribute.ints) for attribute in node.attribute}
        assert (ints["nodes_truenodeids"] != ints["nodes_falsenodeids"])[ints["tree_roots"]].all()


def test_onnx_takes_float64_for_fine_detail_that_only_a_tree_reads(tmp_path):
    stamps = reading([(0, feature_kinds.SCALED, 1.7e9, 1000, 0)])
    model = without_voters(stumps(["r0 = x0"], [0]), 2, features=stamps)
    assert Onnx(model, tmp_path, float64=None).dtype == np.float64


@pytest.mark.parametrize("flags", [["-O2", "-march=native"], ["-O3", "-xc++"]])
def test_compiler_flags_change_nothing(compiler, flags, tmp_path):
    model = without_voters(random_trees(20, 40, samples.N_FEATURES, 3), 3)
    assert_same_scores(C(model, tmp_path, flags), model, made_up.hard_points(100))


def test_c_states_its_stack_use(compiler, large, tmp_path):
    export(large, source := tmp_path / "model.c")
    compile_c("-O2", "-fstack-usage", "-c", source, "-o", tmp_path / "model.o")
    frames = [int(line.split()[1]) for line in (tmp_path / "model.su").read_text().splitlines()]
    stated = int(re.search(r"(\d+) bytes of stack", source.read_text())[1])
    assert abs(max(frames) - stated) < 256
    assert stated < 12 * len(large.model_.form.trees.programs)
