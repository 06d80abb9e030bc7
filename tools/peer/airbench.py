"""The network and recipe of `trainctl train --network airbench` in PyTorch, after Keller Jordan's."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs, eps=1e-12, momentum=0.4)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs, eps=1e-12, momentum=0.4)
        for conv, norm in ((self.conv1, self.norm1), (self.conv2, self.norm2)):
            nn.init.dirac_(conv.weight.data[: conv.in_channels])
            norm.weight.requires_grad = False

    def forward(self, x: Tensor) -> Tensor:
        x = functional.gelu(self.norm1(functional.max_pool2d(self.conv1(x), 2)))
        return functional.gelu(self.norm2(self.conv2(x)))


class Airbench(nn.Module):
    def __init__(self, classes: int = 10, width: float = 1) -> None:
        super().__init__()
        narrow = 8 * round(8 * width)
        self.whiten = nn.Conv2d(3, 24, 2)
        self.whiten.weight.requires_grad = False
        self.blocks = nn.Sequential(
            Block(24, narrow), Block(narrow, 4 * narrow), Block(4 * narrow, 4 * narrow)
        )
        self.fc = nn.Linear(4 * narrow, classes, bias=False)
        self.fc.weight.data /= self.fc.weight.data.std()

    def fit_whitening(self, images: Tensor) -> None:
        patches = functional.unfold(images[:5000].double(), 2).transpose(1, 2).reshape(-1, 12)
        values, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (vectors * vectors[0].sign() / (values + 5e-4).sqrt()).T.reshape(12, 3, 2, 2)
        self.whiten.weight.data.copy_(torch.cat([filters, -filters]))

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(functional.gelu(self.whiten(x)))
        logits: Tensor = self.fc(functional.max_pool2d(x, x.shape[2:]).flatten(1)) / self.fc.in_features
        return logits


class Muon:
    """For gradients of the summed loss."""

    def __init__(self, model: nn.Module, batch: int, rate: float = 0.24) -> None:
        self.rate = rate
        trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        self.filters = [(w, torch.zeros_like(w)) for w in trained.values() if w.dim() == 4]
        groups = []
        for name, tensor in trained.items():
            ratio = (
                (0.67 if name == "fc.weight" else 0.053) / 0.24 if isinstance(model, Airbench) else 2 / batch
            )
            group = {"params": [tensor], "full": rate * ratio, "weight_decay": 2e-6 * batch / (rate * ratio)}
            if tensor.dim() < 4:
                groups.append(group | {"early": name == "whiten.bias"})
        self.others = torch.optim.SGD(groups, momentum=0.85, nesterov=True)

    @torch.no_grad()
    def step(self, factor: float = 1, early_factor: float = 1) -> None:
        for group in self.others.param_groups:
            group["lr"] = group["full"] * (early_factor if group["early"] else factor)
        self.others.step()
        for w, m in self.filters:
            m.mul_(0.6).add_(w.grad)
            x = (w.grad + 0.6 * m).reshape(len(w), -1)
            x /= x.norm() + 1e-7
            for _ in range(3):
                a = x @ x.T
                x = 3.4445 * x + (-4.775 * a + 2.0315 * a @ a) @ x
            w.mul_(len(w) ** 0.5 / w.norm()).sub_(x.reshape(w.shape), alpha=self.rate * factor)


def six_views(model: nn.Module, images: Tensor) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), "reflect")
    views = [(images, 1 / 4), (padded[..., :-2, :-2], 1 / 8), (padded[..., 2:, 2:], 1 / 8)]
    return torch.stack([share * (model(view) + model(view.flip(-1))) for view, share in views]).sum(0)
