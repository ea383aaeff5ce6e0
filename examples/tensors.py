"""PyTorch tensors in and out: evolved programs as the inputs of a linear layer.

On a GPU nothing passes through the host. CuPy arrays work in the same way.
"""

import torch

from sbbgpu import Evaluator, Programs

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
X = torch.randn(5000, 3, device=device)
y = 2 * X[:, 0] * X[:, 1] - torch.cos(X[:, 2])

programs = Programs.parse(["r0 = x0; r0 = r0 * x1", "r0 = cos(x2)", "r0 = exp(x1)"])
evaluator = Evaluator(X, device, targets=y)
bids = torch.empty(len(programs), len(X), device=device)
evaluator.bids(programs, out=bids)  # writes into the tensor
outcomes = torch.from_dlpack(evaluator.outcomes(programs, on_device=True))  # shares our array

weights = torch.linalg.lstsq(bids.T, y[:, None]).solution[:, 0]
print("weights", [round(weight, 2) + 0 for weight in weights.tolist()])
print("best program per point", outcomes.argmin(dim=0).bincount().tolist())
