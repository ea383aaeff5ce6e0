"""A stack's trees as ONNX nodes.

`TreeEnsemble` sums in an order that depends on the batch and the threads. So each tree gets a
target to itself, and `CumSum` adds those to the score in the library's order.
"""

import numpy as np
from onnx import numpy_helper

from sbbgpu.exports.onnx_graph import Graph
from sbbgpu.programs.trees import Trees

ML_OPSET = 5  # the first with `TreeEnsemble`
_GROUP = 64  # trees in a node: each thread's targets stay few, and a link is stored in 14 bits
_BRANCH_LEQ = 0
# onnxruntime 1.21 takes a tree for a lone leaf if its root leads to a split and a leaf of the same
# number. Two idle leaves at the front rule that out.
_IDLE = 2


def add_trees(graph: Graph, trees: Trees, bids: str, scores: str, n_outputs: int) -> str:
    """The `scores` (rows, outputs) after the trees, given their programs' (rows, programs)."""
    columns = []
    for output in range(n_outputs):
        score = graph("Gather", scores, [output], axis=1)
        [own] = np.nonzero(trees.outputs == output)
        for first in range(0, len(own), _GROUP):
            actions = _actions(graph, trees, own[first : first + _GROUP], bids)
            sums = graph("CumSum", graph.join([score, actions], axis=1), 1)
            score = graph("Gather", sums, [-1], axis=1)
        columns.append(score)
    return graph.join(columns, axis=1)


def _actions(graph: Graph, trees: Trees, chosen: np.ndarray, bids: str) -> str:
    """The action that each row reaches in each of the `chosen` trees, as (rows, trees)."""
    sizes, targets = trees.sizes[chosen], np.arange(len(chosen))
    roots = sizes.cumsum() - sizes  # in this node, which numbers its splits and leaves from 0
    skipped = trees.starts[chosen] - roots  # the splits of other trees before each
    splits = np.arange(sizes.sum()) + skipped.repeat(sizes)
    skipped_leaves = skipped + chosen - targets
    leaves = np.arange(len(splits) + len(chosen)) + skipped_leaves.repeat(sizes + 1)
    links = trees.links[splits].T
    is_leaf = (links < 0).astype(int)
    to_leaves = _IDLE + ~links - skipped_leaves.repeat(sizes)
    links = np.where(is_leaf, to_leaves, links - skipped.repeat(sizes))
    return graph(
        "TreeEnsemble",
        bids,
        domain="ai.onnx.ml",
        n_targets=len(chosen),
        tree_roots=roots.tolist(),
        nodes_featureids=trees.splits["program"][splits].tolist(),
        nodes_modes=numpy_helper.from_array(np.full(len(splits), _BRANCH_LEQ, np.uint8)),
        nodes_splits=numpy_helper.from_array(trees.splits["threshold"][splits]),
        nodes_truenodeids=links[0].tolist(),
        nodes_trueleafs=is_leaf[0].tolist(),
        nodes_falsenodeids=links[1].tolist(),
        nodes_falseleafs=is_leaf[1].tolist(),
        leaf_targetids=np.pad(targets.repeat(sizes + 1), (_IDLE, 0)).tolist(),
        leaf_weights=numpy_helper.from_array(np.pad(trees.actions[leaves], (_IDLE, 0))),
    )
