"""Time PyTorch's training step in one mode; prints images a second.

The batch is already in memory and normalized, so PyTorch pays nothing for data.
"""

import sys
import time
from argparse import ArgumentParser

import networks
import torch
from airbench import Muon
from torch import nn

# torch.compile records its CUDA graphs in the third step.
WARM_UP_STEPS = {"cpu": 2, "cuda": 10}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("network")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--mode", choices=["channels-last", "channels-first", "compiled"], required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--on-request", action="store_true", help="once for each line of the input")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = True
    layout = torch.contiguous_format if options.mode == "channels-first" else torch.channels_last
    model = networks.build(options.network, side=options.side).to(options.device, memory_format=layout)
    images = torch.randn(options.batch_size, 3, options.side, options.side).to(
        options.device, memory_format=layout
    )
    labels = torch.randint(10, (options.batch_size,), device=options.device)
    optimizer = (
        Muon(model, options.batch_size)
        if options.network == "airbench"
        else torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, weight_decay=1e-4, fused=True)
    )
    with_graphs = "reduce-overhead" if options.device == "cuda" else None
    forward = torch.compile(model, mode=with_graphs) if options.mode == "compiled" else model

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            model.zero_grad()
            with torch.autocast(options.device, torch.bfloat16, enabled=options.dtype == "bfloat16"):
                loss = nn.functional.cross_entropy(forward(images), labels)
            torch.autograd.backward(loss)
            optimizer.step()
        loss.item()  # Waits for a GPU.
        return time.perf_counter() - start

    for request, _ in enumerate(sys.stdin if options.on_request else [""]):
        if request == 0:  # No sooner, since another process may be timed until then.
            seconds_for(WARM_UP_STEPS[options.device])
        print(options.steps * options.batch_size / seconds_for(options.steps), flush=True)


if __name__ == "__main__":
    main()
