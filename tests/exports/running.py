"""Exported files, compiled or loaded, behind one interface."""

import ctypes
import functools
import importlib.util
import json
import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pandas as pd

from sbbgpu import export
from tests.backends import samples

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def why_no_compiler():
    return None if shutil.which("cc") else "there is no C compiler"


def compile_c(*arguments):
    result = subprocess.run(["cc", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


class Python:
    def __init__(self, model, folder):
        export(model, folder / "model.py")
        spec = importlib.util.spec_from_file_location("exported", folder / "model.py")
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.raw = self.module._run

    def __getattr__(self, name):
        return getattr(self.module, name)


class C:
    def __init__(self, model, folder, flags=(*STRICT, "-O1")):
        export(model, folder / "model.c")
        linkage = 'extern "C" ' * ("-xc++" in flags)
        opener = "void run(const double *row, float *out) { sbb_run(row, out); }"
        (folder / "open.c").write_text(f'#include "model.c"\n{linkage}{opener}\n')
        compile_c(*flags, "-shared", "-fPIC", folder / "open.c", "-o", folder / "model.so")
        self.model, self.library = model, ctypes.CDLL(str(folder / "model.so"))

    def texts(self, name, count):
        table = (ctypes.c_char_p * count).in_dll(self.library, name)
        return [text.replace(b"\xc0\x80", b"\0").decode() for text in table]

    def raw(self, X):
        return self._fill(self.library.run, X, len(self.model.classes_), np.float32)

    def predict(self, X):
        function = self.library.sbb_predict
        classes = getattr(self.model, "classes_", None)
        function.restype = ctypes.c_double if classes is None else ctypes.c_int
        results = np.array([function(row.ctypes) for row in self._rows(X)])
        return results if classes is None else classes[results]

    def predict_proba(self, X):
        return self._fill(self.library.sbb_predict_proba, X, len(self.model.classes_), np.float64)

    def act(self, X):
        chosen = np.array([self.library.sbb_act(row.ctypes) for row in self._rows(X)])
        if (values := self.model.action_values) is None:
            return chosen
        table = (ctypes.c_float * values.size).in_dll(self.library, "sbb_action_values")
        return np.reshape(table, values.shape)[chosen]

    def _fill(self, function, X, width, dtype):
        results = np.zeros((len(X), width), dtype)
        for row, result in zip(self._rows(X), results, strict=True):
            function(row.ctypes, result.ctypes)
        return results

    def _rows(self, X):
        rows = np.array(X, object)
        for column in self.model.columns_.categories:
            rows[:, column] = [self._code(column, text) for text in rows[:, column]]
        return np.ascontiguousarray(rows, np.float64)

    def _code(self, column, text):
        self.library.sbb_category.restype = ctypes.c_double
        encoded = None if pd.isna(text) else text.encode().replace(b"\0", b"\xc0\x80")
        return self.library.sbb_category(column, encoded)


class Onnx:
    def __init__(self, model, folder, float64=True):
        export(model, folder / "model.onnx", float64=float64)
        self.proto = onnx.load(folder / "model.onnx")
        element = self.proto.graph.input[0].type.tensor_type.elem_type
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        self.notes = {note.key: json.loads(note.value) for note in self.proto.metadata_props}
        self.texts = sorted(model.columns_.categories)

    @functools.cached_property
    def session(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self.proto.SerializeToString(), options)

    def run(self, X):
        X = np.asarray(X, object)
        feeds = {"X": np.delete(X, self.texts, 1).astype(self.dtype), "text": X[:, self.texts]}
        return self.session.run(None, {i.name: feeds[i.name] for i in self.session.get_inputs()})

    def raw(self, X):
        graph = self.proto.graph
        [results] = (node for node in graph.node if node.op_type == "ConcatFromSequence")
        graph.output.add().name = results.output[0]
        return self.run(X)[-1]

    def predict(self, X):
        return self.run(X)[0]

    act = predict

    def predict_proba(self, X):
        return self.run(X)[1]


def assert_same_scores(exported, model, X):
    samples.assert_same_bits(exported.raw(X), model._run_model(X, np.transpose))


def assert_agrees(exported, model, X):
    np.testing.assert_array_equal(exported.predict(X), model.predict(X))
    if hasattr(model, "predict_proba"):
        tolerance = 0 if isinstance(exported, Python) else 1e-14
        actual, expected = exported.predict_proba(X), model.predict_proba(X)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * 1e-280)
