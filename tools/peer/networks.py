"""trainctl's networks in PyTorch, with the same tensor names."""

import torch
from torch import Tensor, nn


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        a = torch.relu_(self.bn1(x))
        y: Tensor = self.conv2(torch.relu_(self.bn2(self.conv1(a))))
        y += x if self.shortcut is None else self.shortcut(a)
        return y


def stage(inputs: int, outputs: int, units: int) -> nn.Sequential:
    first = Unit(inputs, outputs, outputs // inputs)
    return nn.Sequential(first, *(Unit(outputs, outputs, 1) for _ in range(units - 1)))


class PreActivationResNet(nn.Module):
    def __init__(self, layers: int, classes: int) -> None:
        super().__init__()
        units = (layers - 2) // 6
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.layer1 = stage(16, 16, units)
        self.layer2 = stage(16, 32, units)
        self.layer3 = stage(32, 64, units)
        self.bn = nn.BatchNorm2d(64)
        self.fc = nn.Linear(64, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(self.conv1(x))))
        pooled = nn.functional.adaptive_avg_pool2d(torch.relu_(self.bn(x)), 1)
        logits: Tensor = self.fc(pooled.flatten(1))
        return logits


def build(network: str, classes: int = 10) -> nn.Module:
    return PreActivationResNet(int(network.removeprefix("resnet")), classes)


def normalize_cifar(images: Tensor) -> Tensor:
    """From the 0-1 scale."""
    mean = torch.tensor([0.4914, 0.4822, 0.4465], dtype=images.dtype)
    deviation = torch.tensor([0.2470, 0.2435, 0.2616], dtype=images.dtype)
    return (images - mean[:, None, None]) / deviation[:, None, None]


class MxnetOptimizer:
    """MXNet's update rules on PyTorch's gradients. Unlike PyTorch's, their momentum includes the rate."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model = model
        self.decay = decay
        self.momenta = [torch.zeros_like(weight) for weight in model.parameters()]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for (name, w), m in zip(self.model.named_parameters(), self.momenta, strict=True):
            assert w.grad is not None
            g = w.grad if name.endswith("bias") else w.grad + self.decay * w
            w += m.mul_(0.9).sub_(rate * g)
