"""A linear probe and a fine-tuning, as a careful PyTorch user makes them."""

import time
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import v2
from transformers import AutoModel

SIDE = 224
BICUBIC = v2.InterpolationMode.BICUBIC
NORMALIZE = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)


class Dinov2(nn.Module):
    """The features that Transformers' classifier takes: the class token, and the mean of the others."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(name)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.body(pixel_values=images).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def body_of(name: str) -> nn.Module:
    body: nn.Module = (
        Dinov2(name)
        if "dinov2" in name
        else timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    )
    return body.eval().to(memory_format=torch.channels_last)


class Images:
    """Files in class folders, decoded once."""

    def __init__(self, files: list[Path], classes: list[str]) -> None:
        self.pixels = [v2.functional.pil_to_tensor(Image.open(file).convert("RGB")) for file in files]
        self.labels = torch.tensor([classes.index(file.parent.name) for file in files])

    def batch(self, rows: Tensor, frame: v2.Transform) -> Tensor:
        images: Tensor = NORMALIZE(torch.stack([frame(self.pixels[row]) for row in rows]))
        return images.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def outputs(self, model: nn.Module, crop_fraction: float, bfloat16: bool) -> Tensor:
        centre = v2.Compose([v2.Resize(int(SIDE / crop_fraction), BICUBIC), v2.CenterCrop(SIDE)])
        parts = torch.arange(len(self.labels)).split(16)
        with torch.autocast("cpu", enabled=bfloat16):
            return torch.cat([model.eval()(self.batch(rows, centre)) for rows in parts]).float()


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return float((logits.argmax(1) == labels).float().mean())


def linear_probe(features: Tensor, labels: Tensor, decay: float) -> nn.Linear:
    """A class-weighted logistic regression. The decay is for centred features of unit mean square length."""
    centre = features.mean(0)
    length = (features - centre).square().sum(1).mean().sqrt()
    scaled, weights = (features - centre) / length, 1 / labels.bincount().clamp(min=1)
    head = nn.Linear(features.shape[1], len(weights))
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=60, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = (
            functional.cross_entropy(head(scaled), labels, weights) + decay / 2 * head.weight.square().sum()
        )
        torch.autograd.backward(loss)
        return loss

    optimizer.step(closure)
    with torch.no_grad():
        head.weight /= length
        head.bias -= head.weight @ centre
    return head


@dataclass(frozen=True)
class Setting:
    rate: float
    frozen: tuple[str, ...]  # The beginnings of the names of tensors that stay as they are.
    steps: int = 80
    batch: int = 16


def fine_tune(
    name: str, files: list[Path], classes: list[str], setting: Setting, bfloat16: bool
) -> tuple[nn.Module, float]:
    """From a probe on, with BatchNorm's statistics frozen. Returns the model and the seconds taken."""
    body = body_of(name)
    start = time.perf_counter()
    train = Images(files, classes)
    head = linear_probe(train.outputs(body, 1, bfloat16), train.labels, 1e-3)
    model = nn.Sequential(body, head)
    for tensor_name, tensor in body.named_parameters():
        tensor.requires_grad = not tensor_name.startswith(setting.frozen)
    groups = [
        {"params": [tensor for tensor in body.parameters() if tensor.requires_grad]},
        {"params": head.parameters()},
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, [setting.rate, 10 * setting.rate], setting.steps, pct_start=0.1
    )
    augment = v2.Compose(
        [v2.RandomHorizontalFlip(), v2.RandomResizedCrop(SIDE, (0.6, 1), interpolation=BICUBIC)]
    )
    order = torch.cat([torch.randperm(len(train.labels)) for _ in range(setting.steps)])
    weights = 1 / train.labels.bincount().clamp(min=1)
    for rows in order.split(setting.batch)[: setting.steps]:
        with torch.autocast("cpu", enabled=bfloat16):
            logits = model(train.batch(rows, augment))
        loss = functional.cross_entropy(logits.float(), train.labels[rows], weights, label_smoothing=0.1)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
    return model, time.perf_counter() - start
