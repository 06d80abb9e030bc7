"""Write tests/fixtures/pytorch: a few training steps in PyTorch, in float64.

usage: tools/python tools/peer/make_fixtures.py

Only the initial weights come from trainctl, through a run at rate 0. A fixture holds the losses and a
sample of each final tensor.
"""

import json
import shlex
import subprocess
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import networks
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parents[2]
RECORDS_A_FILE = 4
SAMPLE = 6
COMMON = "--no-shuffle --random-crop 0 --random-mirror 0 --num-epochs 2 --lr-step-epochs 1 --lr-factor 0.5"
CASES = {
    "resnet8": "--network resnet8 --num-examples 8 --batch-size 4 --lr 0.02 --wd 0.05",
    "resnet8_three_workers": "--network resnet8 --num-examples 13 --batch-size 2 --lr 0.02 --wd 0.05"
    " --kv-store dist_sync --num-workers 3",
}


def made_up_cifar(folder: Path) -> tuple[Tensor, Tensor]:
    """The formula of write_cifar10 in tests/support/sandbox.cpp."""
    record = np.arange(6 * RECORDS_A_FILE, dtype=np.uint32)[:, None]
    j = np.arange(3072, dtype=np.uint32)
    k = record * 3072 + j
    pixels = (k * k * np.uint32(2654435761) >> 25) + (
        j // 1024 * 40 + record * 23 + j % 32 * (record % 5)
    ) % 128
    labels = record * 7 % 10
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    for name, part in zip(names, np.split(np.hstack([labels, pixels]).astype(np.uint8), 6), strict=True):
        (folder / f"{name}.bin").write_bytes(part.tobytes())
    images = torch.from_numpy(pixels.reshape(-1, 3, 32, 32) / 255)
    return networks.normalize_cifar(images), torch.from_numpy(labels.astype(np.int64)).flatten()


def parse(flags: str) -> Namespace:
    parser = ArgumentParser(allow_abbrev=False)
    parser.add_argument("--network")
    for name in ("--num-examples", "--batch-size", "--num-workers"):
        parser.add_argument(name, type=int, default=1)
    for name in ("--lr", "--wd"):
        parser.add_argument(name, type=float, default=0)
    return parser.parse_known_args(shlex.split(flags))[0]


def train(model: nn.Module, options: Namespace, images: Tensor, labels: Tensor) -> dict[str, list[float]]:
    """Each worker is a pass with running statistics of its own, which are averaged at an epoch's end."""
    optimizer = networks.MxnetOptimizer(model, options.wd)
    batch = options.batch_size * options.num_workers
    steps = options.num_examples // batch
    losses: dict[str, list[float]] = {"train_loss": [], "val_loss": []}
    for rate in (options.lr, options.lr / 2):
        statistics = [{k: v.clone() for k, v in model.named_buffers()} for _ in range(options.num_workers)]
        total = 0.0
        model.train()
        for step in range(steps):
            model.zero_grad()
            for worker, buffers in enumerate(statistics):
                first = step * batch + worker * options.batch_size
                part = slice(first, first + options.batch_size)
                logits = torch.func.functional_call(model, buffers, (images[part],))
                loss = nn.functional.cross_entropy(logits, labels[part]) / options.num_workers
                torch.autograd.backward(loss)
                total += loss.item() / steps
            optimizer.step(rate)
        for name, buffer in model.named_buffers():
            buffer.copy_(torch.stack([worker[name].double() for worker in statistics]).mean(0))
        logits = model.eval()(images[-RECORDS_A_FILE:])
        losses["train_loss"].append(total)
        losses["val_loss"].append(nn.functional.cross_entropy(logits, labels[-RECORDS_A_FILE:]).item())
    return losses


def make(flags: str, folder: Path) -> str:
    images, labels = made_up_cifar(folder)
    command = [str(ROOT / "build/trainctl"), "train", *shlex.split(flags), "--lr", "0"]
    subprocess.run(
        [*command, "--data-dir", folder, "--output-dir", folder / "run"], check=True, capture_output=True
    )
    options = parse(flags)
    model = networks.build(options.network).double()
    model.load_state_dict(load_file(folder / "run/model.safetensors"))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_running_stats()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    losses = train(model, options, images, labels)

    lines = []
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            sample = [float(f"{tensor.flatten()[i * 7919 % tensor.numel()]:.9g}") for i in range(SAMPLE)]
            moved = float(f"{(tensor - before[name]).square().mean().sqrt():.3g}")
            lines.append(f'"{name}": {json.dumps({"moved": moved, "sample": sample})}')
    head = json.dumps({"flags": flags, "torch": torch.__version__, **losses})
    return head[:-1] + ', "tensors": {\n' + ",\n".join(lines) + "\n}}\n"


def main() -> None:
    target = ROOT / "tests/fixtures/pytorch"
    target.mkdir(exist_ok=True)
    for name, flags in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            (target / f"{name}.json").write_text(make(f"{flags} {COMMON}", Path(folder)))


if __name__ == "__main__":
    main()
