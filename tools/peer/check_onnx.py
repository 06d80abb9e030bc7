"""Check that ONNX Runtime gives the logits of `trainctl predict`, to 1e-3. tools/check-onnx runs this."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image

TRAINCTL = Path(__file__).resolve().parents[2] / "build/trainctl"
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
]


def trainctl(*arguments: str | Path) -> str:
    done = subprocess.run([TRAINCTL, *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def largest_error(network: str, height: int, width: int, folder: Path) -> float:
    random = np.random.default_rng(0)
    for index in range(12):
        path = folder / "photos" / CLASSES[index % 3] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize((width, height)).save(path)
    # A few steps move every bias and running statistic, and the fit gives logits that tell images apart.
    flags = f"--network {network} --image-shape 3,{height},{width} --resize squash --rgb-mean 90,120,150"
    flags += (
        f" --data-dir {folder}/photos --optimizer adam --batch-size 4 --num-epochs 1 --dropout 0.1 --tta 0"
    )
    trainctl("train", *flags.split(), "--output-dir", folder / "first")
    flags += f" --init-weights {folder}/first --fit-classifier 1 --freeze body --lr 0"
    trainctl("train", *flags.split(), "--output-dir", folder / "run")
    file = folder / "model.onnx"
    trainctl("export", folder / "run", file)
    onnx.checker.check_model(file, full_check=True)

    ours = json.loads(trainctl("predict", folder / "run", folder / "photos", "--json"))
    expected = np.array([answer["logits"] for answer in ours])
    images = np.array([Image.open(answer["image"]) for answer in ours], np.float32).transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == CLASSES
    assert expected.std(axis=0).max() > 0.5, "the logits hardly depend on the image"
    errors = (session.run(["logits"], {"images": images[:n]})[0] - expected[:n] for n in (1, len(images)))
    return max(float(abs(error).max()) for error in errors)


def main() -> int:
    errors = []
    for network, height, width in CASES:
        with tempfile.TemporaryDirectory() as folder:
            errors.append(largest_error(network, height, width, Path(folder)))
        print(f"{network} at {height}x{width}: logits differ by {errors[-1]:.1e}", flush=True)
    return 0 if all(error < 1e-3 for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
