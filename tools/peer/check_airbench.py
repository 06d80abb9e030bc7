"""Print the accuracy that PyTorch gets from a run's airbench weights, in one view and in six.

usage: tools/python tools/peer/check_airbench.py RUN/model.safetensors cifar-10-batches-bin/test_batch.bin
"""

import sys
from pathlib import Path

import networks
import torch
from airbench import Airbench, six_views
from safetensors.torch import load_file


@torch.no_grad()
def main(weights: str, batch_file: str) -> None:
    model = Airbench().eval().to(memory_format=torch.channels_last)
    model.load_state_dict(load_file(weights))
    records = torch.frombuffer(bytearray(Path(batch_file).read_bytes()), dtype=torch.uint8).reshape(-1, 3073)
    parts = networks.normalize(records[:, 1:].reshape(-1, 3, 32, 32) / 255).split(100)
    for name, logits_of in (("one view", model), ("six views", lambda images: six_views(model, images))):
        answers = torch.cat([logits_of(part).argmax(1) for part in parts])
        print(f"{name}: {(answers == records[:, 0]).float().mean():.2%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
