"""Train few-bytes-small's recipe with PyTorch's ways to send less; rank 0 prints each epoch as JSON.

Run it on the first host of tools/netlab. It starts the other ranks on the next hosts.
"""

import math
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import lab
import networks
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.algorithms.model_averaging import averagers, utils
from torch_ddp import PLAIN_STEPS
from torch_train import prepare, read

WORKERS, BATCH, EPOCHS, RATE, PAD = 4, 32, 10, 0.1, 4
STATISTICS_EXAMPLES = 4096


def augment(images: Tensor) -> Tensor:
    """Shifts and mirrors a whole batch in one gather."""
    count, _, side, _ = images.shape
    rows, columns = torch.randint(2 * PAD + 1, (2, count, 1)) + torch.arange(side)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    padded = nn.functional.pad(images, (PAD,) * 4)
    return padded[torch.arange(count)[:, None, None], :, rows[:, :, None], columns[:, None]].permute(
        0, 3, 1, 2
    )


def with_power_sgd(model: nn.Module, rank: int) -> nn.Module:
    wrapped = nn.parallel.DistributedDataParallel(
        model, broadcast_buffers=False, gradient_as_bucket_view=True, init_sync=False
    )
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=rank, start_powerSGD_iter=PLAIN_STEPS)
    wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return wrapped


def rate_share(step: int, steps_an_epoch: int) -> float:
    if step < steps_an_epoch:
        return (step + 1) / steps_an_epoch
    return (1 + math.cos(math.pi * (step / steps_an_epoch - 1) / (EPOCHS - 1))) / 2


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    model.eval()
    own = slice(dist.get_rank(), None, WORKERS)
    guesses = torch.cat([model(prepare(part)).argmax(1) for part in images[own].split(128)])
    right = (guesses == labels[own]).sum()
    dist.all_reduce(right)
    return int(right) / len(labels)


def train(options: Namespace) -> list[dict[str, float]]:
    images, labels = read(sorted(options.data_dir.glob("data_batch_?.bin")), 50_000)
    validation = read([options.data_dir / "test_batch.bin"], 10_000)
    torch.manual_seed(0)
    order = torch.Generator().manual_seed(0)
    model = networks.build("resnet8").to(memory_format=torch.channels_last)
    torch.manual_seed(1 + options.rank)
    forward = with_power_sgd(model, options.powersgd) if options.powersgd else model
    # This is what PostLocalSGDOptimizer calls. Without DDP around the model, a local step costs least.
    averager = averagers.PeriodicModelAverager(options.period) if options.period else None
    optimizer = torch.optim.SGD(model.parameters(), options.lr, momentum=0.9, weight_decay=1e-4, fused=True)
    steps = len(labels) // (WORKERS * BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_share(step, steps))
    epochs = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        model.train()
        shuffled = torch.randperm(len(labels), generator=order)[: steps * WORKERS * BATCH]
        batches = shuffled.view(steps, WORKERS, BATCH)[:, options.rank]
        for batch in batches:
            optimizer.zero_grad()
            logits = forward(prepare(augment(images[batch])))
            torch.autograd.backward(nn.functional.cross_entropy(logits, labels[batch]))
            optimizer.step()
            schedule.step()
            if averager:
                averager.average_parameters(model.parameters())
        if averager:
            utils.average_parameters(model.parameters(), dist.group.WORLD)
            with torch.no_grad():
                for batch in batches[-STATISTICS_EXAMPLES // (WORKERS * BATCH) :]:
                    model(prepare(images[batch]))
        seconds = time.perf_counter() - start
        epochs.append({"time_s": seconds, "val_accuracy": accuracy(model, *validation)})
    return epochs


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    method = parser.add_mutually_exclusive_group(required=True)
    method.add_argument("--powersgd", type=int, metavar="RANK")
    method.add_argument("--period", type=int, help="local steps between averages")
    parser.add_argument("--lr", type=float, default=RATE)
    parser.add_argument("--rank", type=int, default=0)
    options = parser.parse_args()
    lab.join(options.rank, WORKERS)
    lab.leave(train(options))


if __name__ == "__main__":
    main()
