"""A model as ONNX."""

import itertools
import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from sbbgpu.backends.feature_kinds import IS_CATEGORY, IS_MISSING, RATED
from sbbgpu.exports.onnx_graph import Graph
from sbbgpu.exports.onnx_trees import ML_OPSET, add_trees
from sbbgpu.exports.plan import is_constant
from sbbgpu.exports.predictor import Predictor
from sbbgpu.programs.arithmetic import LARGEST
from sbbgpu.tables.columns import UNSEEN

_OPSET, _TEXT_ML_OPSET = 18, 2
_BLOCK_VALUES = 1 << 23  # values times rows, in one turn of the loop over rows
_MISSING = ("", "nan", "None", "<NA>")  # a string tensor has no null; these are how Python's print


def onnx_bytes(model: Predictor, float64: bool) -> bytes:
    """`float64` is the type of the input numbers."""
    graph = Graph()
    texts = sorted(model.columns.categories)
    numeric = sorted(set(range(len(model.columns.names))).difference(texts))
    inputs = [
        _tensor("X", np.float64 if float64 else np.float32, len(numeric)),
        _tensor("text", object, len(texts)),
    ]
    table, columns = _read(graph, model, numeric, texts)
    outputs = _predict(graph, model, _run_in_blocks(graph, model, table, columns))
    opsets = [helper.make_opsetid("", _OPSET)]
    if model.trees or model.categories:
        version = ML_OPSET if model.trees else _TEXT_ML_OPSET
        opsets.append(helper.make_opsetid("ai.onnx.ml", version))
    result = helper.make_model_gen_version(
        graph.finish(model.kind, list(itertools.compress(inputs, [numeric, texts])), outputs),
        producer_name="sbbgpu",
        opset_imports=opsets,
    )
    names = np.array(model.columns.names, object)
    notes = {"X": names[numeric].tolist(), "text": names[texts].tolist()}
    notes["labels"] = model.label_texts
    helper.set_model_props(result, {key: json.dumps(value) for key, value in notes.items()})
    return result.SerializeToString()


def _tensor(name: str, dtype: Any, *width: int) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["rows", *width])


def _read(
    graph: Graph, model: Predictor, numeric: list[int], texts: list[int]
) -> tuple[str, list[int]]:
    """The columns in use as float64 (rows, columns), and which those are."""
    numbers = [column for column in model.used_columns if column not in model.categories]
    parts = [graph("Gather", "X", np.searchsorted(numeric, numbers), axis=1)] if numbers else []
    for column, categories in model.categories.items():
        codes = dict.fromkeys(_MISSING, np.nan) | {x: float(i) for i, x in enumerate(categories)}
        encoded = graph(
            "LabelEncoder",
            graph("Gather", "text", [texts.index(column)], axis=1),
            domain="ai.onnx.ml",
            keys_strings=[text.encode(errors="surrogatepass") for text in codes],
            values_floats=list(codes.values()),
            default_float=UNSEEN,
        )
        parts.append(encoded)
    table = graph.join([graph.cast(part, np.float64) for part in parts], axis=1)
    return table, [*numbers, *model.categories]


def _run_in_blocks(graph: Graph, model: Predictor, table: str, columns: list[int]) -> str:
    """`_run` on blocks of (rows, columns). The loop keeps the memory small for any batch."""
    size = min(max(_BLOCK_VALUES // model.plan.last_value, 256), 4096)
    body = Graph(graph.serials)
    start = body("Mul", "block", [size])
    rows = body("Slice", table, start, body("Add", start, [size]), [0])
    results = _run(body, model, body("Transpose", rows), columns)
    scalar, sequence = helper.make_tensor_value_info, helper.make_tensor_sequence_value_info
    loop = body.finish(
        "block",
        [
            scalar("block", TensorProto.INT64, []),
            scalar("going", TensorProto.BOOL, []),
            sequence("done", TensorProto.FLOAT, None),
        ],
        [
            scalar(body("Identity", "going"), TensorProto.BOOL, []),
            sequence(body("SequenceInsert", "done", results), TensorProto.FLOAT, None),
        ],
    )
    n_rows = graph("Gather", graph("Shape", table), 0)
    n_blocks = graph("Add", graph("Div", graph("Sub", n_rows, 1), size), 1)  # 1 for no rows
    blocks = graph("Loop", n_blocks, True, graph("SequenceEmpty"), body=loop)
    return graph("ConcatFromSequence", blocks, axis=0)


def _run(graph: Graph, model: Predictor, table: str, columns: list[int]) -> str:
    """The scores or the choice as (rows, outputs), from the float64 (columns, rows) `table`."""
    plan = model.plan
    levels: list[str] = []  # each level's values, as (values, rows)
    numbers: list[np.ndarray] = []  # which values those are
    homes, places = np.zeros((2, plan.last_value + 1), np.int64)  # a value's level and row

    def add_level(parts: list[tuple[np.ndarray, str]]) -> None:
        values = np.concatenate([values for values, _ in parts])
        homes[values], places[values] = len(levels), np.arange(len(values))
        numbers.append(values)
        levels.append(graph.join([tensor for _, tensor in parts]))

    def fetch(x: np.ndarray) -> Any:
        if is_constant(x):
            return x[:, None]
        sources = homes[x]
        if np.array_equal(x, numbers[sources[0]]):  # as in a long chain of votes
            return levels[sources[0]]
        parts = [graph("Gather", levels[s], places[x[sources == s]]) for s in np.unique(sources)]
        if (np.diff(sources) >= 0).all():
            return graph.join(parts)
        return graph("Gather", graph.join(parts), sources.argsort(kind="stable").argsort())

    specs = model.specs
    place = {column: index for index, column in enumerate(columns)}
    features = []
    for kind in np.unique(specs["kind"]):
        [chosen] = np.nonzero(specs["kind"] == kind)
        x = graph("Gather", table, [place[column] for column in specs["column"][chosen]])
        feature = _features(graph, kind, x, specs[chosen, None], model.rates)
        features.append((chosen, graph.cast(feature, np.float32)))
    add_level(features)
    for _, waves in itertools.groupby(plan.waves, lambda wave: wave.level):
        add_level([(w.results, graph.apply(w.function, map(fetch, w.operands))) for w in waves])
    results = graph("Transpose", fetch(plan.outputs))
    if not model.trees:
        return results
    bids = graph("Transpose", fetch(plan.bids))
    return add_trees(graph, model.trees, bids, results, len(plan.outputs))


def _features(graph: Graph, kind: int, x: str, specs: np.ndarray, rates: np.ndarray) -> str:
    center, spread = specs["center"], specs["spread"]
    if kind == IS_MISSING:
        return graph("IsNaN", x)
    if kind == IS_CATEGORY:
        return graph("Equal", x, center)
    if kind == RATED:
        is_known = graph("And", graph("GreaterOrEqual", x, 0.0), graph("Less", x, spread))
        index = graph("Where", is_known, graph("Add", x, center), -1.0)
        return graph("Gather", rates, graph.cast(index, np.int64))
    x = graph("Where", specs["rounded"], graph.cast(graph.cast(x, np.float32), np.float64), x)
    filled = graph("Where", graph("IsNaN", x), specs["fill"], x)
    return graph("Clip", graph("Div", graph("Sub", filled, center), spread), -LARGEST, LARGEST)


def _predict(graph: Graph, model: Predictor, results: str) -> list[onnx.ValueInfoProto]:
    """Add the outputs, given the scores or the choice."""
    first = graph("Gather", results, 0, axis=1)
    if model.kind == "regressor":
        scaled = graph("Mul", graph.cast(first, np.float64), model.spread)
        return [_tensor(graph("Add", scaled, model.center, name="prediction"), np.float64)]
    if model.chooses:
        choice = graph.cast(first, np.int64)
    else:
        choice = graph("ArgMax", results, axis=1, keepdims=0)
    if model.kind == "policy":
        if (values := model.action_values) is None:
            return [_tensor(graph("Identity", choice, name="action"), np.int64)]
        chosen = graph("Gather", values, choice, name="action")
        return [_tensor(chosen, np.float32, values.shape[1])]
    labels = model.labels
    if labels.dtype == object and len(set(map(type, labels))) == 1:
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biuf":
        labels = np.array([x.encode(errors="replace") for x in model.label_texts], object)
    if model.chooses:
        is_chosen = graph("Equal", results, np.arange(len(labels), dtype=np.float32))
        probabilities = graph.cast(is_chosen, np.float64)
    else:
        probabilities = graph("Softmax", graph.cast(results, np.float64), axis=1)
    return [
        _tensor(graph("Gather", labels, choice, name="label"), labels.dtype),
        _tensor(graph("Identity", probabilities, name="probabilities"), np.float64, len(labels)),
    ]
