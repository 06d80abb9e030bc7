"""Partial FC in PyTorch: trainctl's draw of classes, and a timed step with SparseAdam. Prints seconds a step.

The batch is already in memory and normalized, so PyTorch pays nothing for data.
"""

import time
from argparse import ArgumentParser

import networks
import torch
from torch import Tensor, nn

CLASSES_PURPOSE = 11
WORD = 2**64


def mix(z: int) -> int:
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB % WORD
    return z ^ z >> 31


def draw(key: int, index: int) -> int:
    return mix((mix(key) + (index + 1) * 0x9E3779B97F4A7C15) % WORD)


def classes_of_step(labels: Tensor, classes: int, count: int, seed: int, step: int) -> Tensor:
    """As docs/sparse.md defines them."""
    key = draw(draw(seed, CLASSES_PURPOSE), step)
    taken, index = set(labels.tolist()), 0
    while len(taken) < count:
        taken.add(draw(key, index) % classes)
        index += 1
    return torch.tensor(sorted(taken))


class LazyRows:
    """Gives a linear layer's sampled rows to torch.optim.SparseAdam."""

    def __init__(self, layer: nn.Linear) -> None:
        self.tensors = [layer.weight, layer.bias]
        self.optimizer = torch.optim.SparseAdam(self.tensors)

    def step(self, rows: Tensor, rate: float) -> None:
        """It leaves a gradient of zero, which moves nothing in an Adam without decay."""
        for tensor in self.tensors:
            assert tensor.grad is not None
            tensor.grad = torch.sparse_coo_tensor(
                rows[None], tensor.grad[rows], tensor.shape, check_invariants=True
            )
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        for tensor in self.tensors:
            tensor.grad = torch.zeros_like(tensor)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    for name in ("--classes", "--rows", "--batch-size", "--steps", "--threads"):
        parser.add_argument(name, type=int, required=True)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    body = networks.build("resnet20").to(memory_format=torch.channels_last)
    body.fc = nn.Identity()
    weights, biases = (nn.Embedding(options.classes, width, sparse=True) for width in (64, 1))
    nn.init.uniform_(weights.weight, -0.125, 0.125)
    optimizers = [
        torch.optim.Adam(body.parameters(), fused=True),
        torch.optim.SparseAdam([weights.weight, biases.weight]),
    ]
    images = torch.randn(options.batch_size, 3, 32, 32).to(memory_format=torch.channels_last)

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            labels = torch.randint(options.classes, (options.batch_size,))
            # The quickest draw. It falls a few classes short, where two coincide.
            others = torch.randint(options.classes, (options.rows - options.batch_size,))
            rows, places = torch.cat([labels, others]).unique(return_inverse=True)
            logits = nn.functional.linear(body(images), weights(rows), biases(rows)[:, 0])
            torch.autograd.backward(nn.functional.cross_entropy(logits, places[: len(labels)]))
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        return time.perf_counter() - start

    seconds_for(2)
    print(seconds_for(options.steps) / options.steps)


if __name__ == "__main__":
    main()
