"""`export`: write a model in one of the formats."""

from pathlib import Path
from typing import Any

from sbbgpu.exports.c import c_source
from sbbgpu.exports.predictor import Predictor
from sbbgpu.exports.python import python_source
from sbbgpu.extras import require
from sbbgpu.reports.readable import check_output
from sbbgpu.writing import AnyPath, write_atomically

_FORMATS = {".c": "c", ".h": "c", ".py": "python", ".onnx": "onnx"}


def export(
    model: Any,
    path: AnyPath,
    format: str | None = None,
    *,
    prefix: str = "sbb",
    float64: bool | None = None,
) -> None:
    """Write a fitted estimator or a policy, preprocessing included, to run without sbbgpu.

    Parameters
    ----------
    model : SBBClassifier, SBBRegressor or Policy
    path : the file to write, atomically.
    format : "c", "python", "onnx", or None to go by the path's suffix
    prefix : for C, what every name in the file starts with.
    float64 : for ONNX, whether the input numbers are float64 rather than float32. None is
        float32, unless that would blur a column that the model reads, such as a timestamp.

    Raises
    ------
    TypeError, ValueError
        If the model is of another type or not fitted, or the format is unknown.
    OSError
        If `path` cannot be written, or holds a saved model or other HDF5 data.
    ImportError
        If ONNX is asked for, and the package `onnx` is not installed.
    """
    path = Path(path)
    if not (format := format or _FORMATS.get(path.suffix.lower())):
        raise ValueError(f"give a format (c, python or onnx): the name {path} implies none")
    if (format := format.lower()) not in _FORMATS.values():
        raise ValueError(f"the format must be c, python or onnx, not {format!r}")
    check_output(path)
    predictor = Predictor(model)
    if format == "c":
        write_atomically(path, c_source(predictor, prefix))
    elif format == "python":
        write_atomically(path, python_source(predictor))
    else:
        require("onnx", "exporting to ONNX")
        from sbbgpu.exports.onnx_model import onnx_bytes

        float64 = predictor.needs_float64 if float64 is None else float64
        write_atomically(path, onnx_bytes(predictor, float64))
