"""Write tests/fixtures/pytorch/sparse_adam.json: gradients, and SparseAdam's weights after each."""

import json
from pathlib import Path

import torch

ROWS, WIDTH = 7, 11

torch.manual_seed(0)
weights = torch.ones(ROWS, WIDTH, dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.SparseAdam([weights], lr=0.1)
steps = []
for rows in ([5, 0, 3], [3, 6, 3, 1, 3], [], [0], [6, 5, 0, 5]):
    values = torch.randn(len(rows), WIDTH, dtype=torch.float64).round(decimals=2)
    weights.grad = torch.sparse_coo_tensor(torch.tensor([rows], dtype=torch.int64), values, weights.shape)
    optimizer.step()
    after = weights.detach().round(decimals=8)
    steps.append({"rows": rows, "values": values.flatten().tolist(), "weights": after.flatten().tolist()})
path = Path(__file__).resolve().parents[2] / "tests/fixtures/pytorch/sparse_adam.json"
path.write_text("[\n" + ",\n".join(map(json.dumps, steps)) + "\n]\n")
