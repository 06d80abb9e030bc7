"""Time PyTorch's DistributedDataParallel over gloo, with each communication hook; rank 0 prints JSON.

Run it on the first host of tools/netlab. It starts the other ranks on the next hosts.
"""

import time
from argparse import ArgumentParser, Namespace

import lab
import networks
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

# The hook cannot compress before DDP has rebuilt its buckets, which takes two steps.
PLAIN_STEPS = 2
FEWEST_STEPS = 3


def wrap(variant: str, bucket_megabytes: float, options: Namespace) -> nn.Module:
    model = networks.build(options.network, side=32).to("cpu", memory_format=torch.channels_last)
    wrapped = nn.parallel.DistributedDataParallel(
        model,
        broadcast_buffers=False,
        gradient_as_bucket_view=True,
        bucket_cap_mb=bucket_megabytes,
        init_sync=False,
    )
    if variant == "fp16":
        wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif variant.startswith("powersgd"):
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=int(variant.split()[-1]), start_powerSGD_iter=PLAIN_STEPS
        )
        wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return wrapped


def step_seconds(model: nn.Module, options: Namespace) -> float:
    images = torch.randn(options.batch_size, 3, 32, 32).to(memory_format=torch.channels_last)
    labels = torch.randint(10, (options.batch_size,))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, weight_decay=1e-4, fused=True)

    def mean_seconds(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
        return (time.perf_counter() - start) / steps

    mean_seconds(PLAIN_STEPS)
    steps = torch.tensor(max(FEWEST_STEPS, int(options.seconds / mean_seconds(1))))
    dist.broadcast(steps, 0)
    return mean_seconds(int(steps))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("network")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--rank", type=int, default=0)
    options = parser.parse_args()
    lab.join(options.rank, options.workers)
    torch.manual_seed(0)
    seconds = {}
    for variant in ("plain", "fp16", "powersgd, rank 4", "powersgd, rank 1"):
        # Small buckets let sending overlap backward. The PowerSGD hook blocks in its callbacks, so under gloo
        # it needs the whole model in one.
        sizes = (25,) if variant.startswith("powersgd") else (25, 0.25)
        seconds[variant] = min(step_seconds(wrap(variant, size, options), options) for size in sizes)
    lab.leave(seconds)


if __name__ == "__main__":
    main()
