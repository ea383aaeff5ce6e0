"""Random trees, and estimators that hold them."""

import copy
from dataclasses import replace

import numpy as np

from sbbgpu.boosting.front import FrontPoint
from sbbgpu.models.model import Model
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.trees import SPLIT, Trees

_FORMS = ["r0 = x{}", "r0 = x{}; r0 = r0 - x{}", "r0 = x{}; r0 = r0 * x{}; r0 = max(r0, x{})"]


def random_trees(n_trees, max_splits, n_features, n_outputs, seed=0):
    """As in a fit, neighbouring trees share most of their programs."""
    rng = np.random.default_rng(seed)
    reads = rng.integers(n_features, size=(24 + n_trees, 3))
    texts = [_FORMS[i % 3].format(*features) for i, features in enumerate(reads)]
    sizes = rng.integers(1, max_splits + 1, n_trees, np.int32)
    splits = np.zeros(sizes.sum(), SPLIT)
    splits["leaf"] = rng.integers(np.concatenate([np.arange(size) + 1 for size in sizes]))
    splits["program"] = np.arange(n_trees).repeat(sizes) + rng.integers(24, size=len(splits))
    splits["threshold"] = rng.normal(size=len(splits)).round(1)
    splits["gain"] = rng.random(len(splits))
    actions = rng.normal(0, 0.3, len(splits) + n_trees).astype(np.float32)
    outputs = rng.integers(n_outputs, size=n_trees, dtype=np.int32)
    return Trees(outputs, sizes, splits, actions, Programs.parse(texts))[:]


def added_by(trees, bids, scores):
    """`scores` after the trees, a point and a split at a time."""
    scores, actions = scores.copy(), iter(np.split(trees.actions, (trees.sizes + 1).cumsum()))
    for output, splits in zip(trees.outputs, np.split(trees.splits, trees.starts[1:])):  # noqa: B905
        leaves = np.zeros(scores.shape[1], int)
        for new, (leaf, program, threshold, _) in enumerate(splits, 1):
            leaves[(leaves == leaf) & (bids[program] > threshold)] = new
        scores[output] += next(actions)[leaves]
    return scores


def with_trees(estimator, n_trees, max_splits, seed=0):
    """A copy of a fitted estimator, whose model has random trees in the place of its own."""
    features, stack = estimator.model_.features, estimator.model_.form
    trees = random_trees(n_trees, max_splits, len(features), len(stack.offsets), seed)
    deep = copy.copy(estimator)
    deep.model_ = model = Model(features, replace(stack, trees=trees))
    deep._front = [*estimator._front, FrontPoint(model.form, 0.0, 1.0, model.n_instructions)]
    return deep
