"""A tiny linear GP that writes instruction arrays itself and borrows only the evaluator."""

import numpy as np

from sbbgpu import Evaluator, Programs

N_PROGRAMS, LENGTH, N_REGISTERS, N_FEATURES = 1000, 6, 2, 3
rng = np.random.default_rng(0)
X = rng.normal(size=(500, N_FEATURES))
evaluator = Evaluator(X, targets=X[:, 0] * X[:, 1] + X[:, 2])


def random_code(shape: tuple[int, ...]) -> np.ndarray:
    code = np.zeros(shape, Programs.dtype)
    code["op"] = rng.choice([Programs.opcodes[name] for name in ("add", "sub", "mul")], shape)
    code["dest"] = rng.integers(N_REGISTERS, size=shape)
    code["mode"] = rng.integers(2, size=shape)  # 0: a register, 1: a feature
    code["source"] = rng.integers(np.where(code["mode"], N_FEATURES, N_REGISTERS))
    return code


code = random_code((N_PROGRAMS, LENGTH))
for _ in range(20):
    errors = evaluator.absolute_errors(Programs(code))
    parents = code[errors.argsort()[: N_PROGRAMS // 10]]
    children = parents.repeat(9, axis=0)
    mutated = rng.random(children.shape) < 0.3
    children[mutated] = random_code((mutated.sum(),))
    code = np.concatenate([parents, children])

print(Programs(code[:1]).without_introns())
print(f"mean error {errors.min():.4f}")
