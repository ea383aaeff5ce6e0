"""A fitted model as C, as a NumPy module or as ONNX, generated from the traced operators."""
