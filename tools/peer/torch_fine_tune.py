"""Fine-tuning as a careful PyTorch user does it: a weighted linear probe, and then everything from there."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision import datasets, models
from torchvision.transforms import v2

BICUBIC = v2.InterpolationMode.BICUBIC
NORMALIZE = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)


@dataclass(frozen=True)
class Setting:
    rate: float
    frozen_statistics: bool
    steps: int = 80
    batch: int = 16


class Images:
    """A folder of class folders, decoded once."""

    def __init__(self, folder: Path, side: int) -> None:
        found = datasets.ImageFolder(folder, v2.PILToTensor())
        self.side = side
        self.pixels = [image for image, _ in found]
        self.labels = torch.tensor(found.targets)
        self.weights = len(self.labels) / self.labels.bincount() / len(found.classes)

    def batch(self, rows: Tensor, frame: v2.Transform) -> Tensor:
        images: Tensor = NORMALIZE(torch.stack([frame(self.pixels[row]) for row in rows]))
        return images.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def outputs(self, model: nn.Module, bfloat16: bool) -> Tensor:
        centre = v2.Compose([v2.Resize(int(self.side / 0.95), BICUBIC), v2.CenterCrop(self.side)])
        parts = torch.arange(len(self.labels)).split(32)
        with torch.autocast("cpu", enabled=bfloat16):
            return torch.cat([model.eval()(self.batch(rows, centre)) for rows in parts]).float()

    def accuracy(self, model: nn.Module, bfloat16: bool) -> float:
        return float((self.outputs(model, bfloat16).argmax(1) == self.labels).float().mean())


def linear_probe(weights: Path, train: Images, bfloat16: bool) -> nn.Module:
    model: nn.Module = models.resnet18()
    model.load_state_dict(load_file(weights))
    model.fc = nn.Identity()
    features = train.outputs(model.to(memory_format=torch.channels_last), bfloat16)
    model.fc = nn.Linear(features.shape[1], len(train.weights))
    optimizer = torch.optim.AdamW(model.fc.parameters(), 3e-3)
    for _ in range(200):
        optimizer.zero_grad()
        torch.autograd.backward(functional.cross_entropy(model.fc(features), train.labels, train.weights))
        optimizer.step()
    return model


def fine_tune(probe: nn.Module, train: Images, setting: Setting, bfloat16: bool) -> tuple[nn.Module, float]:
    """The model, and the seconds that it took."""
    start = time.perf_counter()
    model = copy.deepcopy(probe).train(not setting.frozen_statistics)
    body = [tensor for name, tensor in model.named_parameters() if not name.startswith("fc.")]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": model.fc.parameters()}], fused=True)
    rates = [setting.rate, 10 * setting.rate]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, setting.steps, pct_start=0.1)
    crop = v2.RandomResizedCrop(train.side, (0.6, 1), interpolation=BICUBIC)
    augment = v2.Compose([v2.RandomHorizontalFlip(), crop])
    order = torch.cat([torch.randperm(len(train.labels)) for _ in range(setting.steps)])
    for rows in order.split(setting.batch)[: setting.steps]:
        with torch.autocast("cpu", enabled=bfloat16):
            logits = model(train.batch(rows, augment))
        loss = functional.cross_entropy(
            logits.float(), train.labels[rows], train.weights, label_smoothing=0.1
        )
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    return model, time.perf_counter() - start
