"""Check that the ONNX file and the PyTorch module of `trainctl export` give `predict`'s logits, to 1e-3."""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from executable import trainctl
from numpy.typing import NDArray
from PIL import Image

OWN = Path(__file__).with_name("own_networks.py")
CLASSES = ['"quoted", and <b>', "plain", "猫"]
# Heights and widths at which pooling windows hang over one edge, both, or none.
CASES = [
    ("resnet8", 32, 32),
    ("resnet18", 24, 32),
    ("resnet18", 70, 67),
    ("resnet50", 64, 64),
    ("densenet16", 30, 35),
    ("squeezenet1.0", 32, 32),
    ("squeezenet1.0", 96, 83),
    ("squeezenet1.1", 33, 30),
    ("squeezenet1.1", 66, 72),
    ("airbench", 32, 29),
    ("airbench", 150, 140),
    ("mobilenetv3_small_050", 64, 48),
    ("convnext_atto", 64, 64),
    ("vit-cifar", 24, 30),
    *((f"{OWN}:{name}", 12, 10) for name in ("windows", "shapes", "norms", "functions", "Transformer")),
]


def train(network: str, height: int, width: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    for index in range(12):
        path = folder / "photos" / CLASSES[index % 3] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((width, height)).save(path)
    # A few steps move every bias and running statistic, and the fit gives logits that tell images apart.
    flags = (
        f"--image-shape 3,{height},{width} --resize squash --rgb-mean 90,120,150 --data-dir {folder}/photos"
    )
    flags += " --optimizer adam --batch-size 4 --num-epochs 1 --tta 0"
    if ":" not in network:
        flags += " --dropout 0.1" + (" --drop-path 0.1" if network == "vit-cifar" else "")
    trainctl("train", *flags.split(), "--network", network, "--output-dir", folder / "first")
    flags += f" --init-weights {folder}/first --fit-classifier 1 --freeze body --lr 0"
    trainctl("train", *flags.split(), "--output-dir", folder / "run")


def error_in_onnx(folder: Path, images: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    file = folder / "model.onnx"
    trainctl("export", folder / "run", file)
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == CLASSES
    errors = (session.run(["logits"], {"images": images[:n]})[0] - expected[:n] for n in (1, len(images)))
    return max(float(abs(error).max()) for error in errors)


def error_in_pytorch(folder: Path, images: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    trainctl("export", folder / "run", folder / "model.py")
    module = runpy.run_path(str(folder / "model.py"))
    assert module["CLASS_NAMES"] == CLASSES
    mean, deviation = (torch.tensor(module[name]).view(3, 1, 1) for name in ("MEAN", "STD"))
    prepared = (torch.from_numpy(images) / 255 - mean) / deviation
    net = module["load"](folder / "run")
    error = float(abs(net(prepared).detach().numpy() - expected).max())
    net.train()(prepared).sum().backward()
    assert all(p.grad is not None for p in net.parameters() if p.requires_grad), "a tensor gets no gradient"
    return error


def errors_of(network: str, height: int, width: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train(network, height, width, folder)
        ours = json.loads(trainctl("predict", folder / "run", folder / "photos", "--json"))
        expected = np.array([answer["logits"] for answer in ours])
        assert expected.std(axis=0).max() > 0.5, "the logits hardly depend on the image"
        images = np.array([Image.open(answer["image"]) for answer in ours], np.float32).transpose(0, 3, 1, 2)
        return error_in_onnx(folder, images, expected), error_in_pytorch(folder, images, expected)


def main() -> int:
    errors: list[float] = []
    for network, height, width in CASES:
        errors += errors_of(network, height, width)
        differences = f"{errors[-2]:.1e} in ONNX Runtime and {errors[-1]:.1e} in PyTorch"
        print(f"{Path(network).name} at {height}x{width}: logits differ by {differences}", flush=True)
    return 0 if all(error < 1e-3 for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
