"""Check that the script which `trainctl export` prints gives `predict`'s answers from original photos."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from executable import trainctl
from PIL import Image

# Pillow rounds to 8 bits between the two passes of a resize, and trainctl does not.
TOLERANCE = 0.01
CASES = [
    "--image-shape 3,64,64",
    "--image-shape 3,64,80 --crop-fraction 0.9 --interpolation bicubic",
    "--image-shape 3,32,32 --resize squash --alpha drop --tta 1",
    "--image-shape 3,40,32 --resize pad --pixel-range 0,40000",
    "--image-shape 3,32,32 --tta 2",
]


def picture(seed: int, width: int, height: int) -> Image.Image:
    """Blots with sharp edges, so that a shift or another filter shows."""
    blots = np.random.default_rng(seed).integers(0, 256, (7, 9, 4), np.uint8)
    return Image.fromarray(blots).resize((width, height), Image.Resampling.NEAREST)


def write_photos(folder: Path) -> None:
    for index in range(60):
        (folder / f"train/{index % 3}").mkdir(parents=True, exist_ok=True)
        picture(index, 90, 70).convert("RGB").save(folder / f"train/{index % 3}/{index}.png")
    new = folder / "new"
    new.mkdir()
    turned = Image.Exif()
    turned[0x0112] = 6
    picture(100, 1501, 1003).convert("RGB").save(new / "large, turned.jpg", exif=turned)
    picture(101, 211, 333).convert("RGB").save(new / "tall.jpg")
    picture(102, 45, 31).convert("CMYK").save(new / "small.jpg")
    picture(103, 120, 99).save(new / "transparent.png")
    picture(104, 99, 120).convert("RGB").quantize(16).save(new / "palette.gif")
    Image.fromarray(np.asarray(picture(105, 80, 80).convert("L"), np.uint16) * 200).save(new / "deep.png")


def largest_error(folder: Path, number: int, flags: str) -> float:
    start, run = folder / f"start{number}", folder / f"run{number}"
    common = ["--data-dir", str(folder / "train"), *flags.split()]
    trainctl("train", *common, "--network", "resnet8", "--num-epochs", "1", "--output-dir", start)
    trainctl("train", *common, "--init-weights", start, "--freeze", "all", "--output-dir", run)
    # The classes are noise, so the run's own temperature would make all answers alike, and hide any fault.
    logits = np.array(
        [answer["logits"] for answer in json.loads(trainctl("predict", run, folder / "new", "--json"))]
    )
    set_temperature(run / "best.safetensors", float(np.median(np.ptp(logits, axis=1))) / 2)
    script = trainctl("export", run, folder / "my model.onnx")
    answers = json.loads(trainctl("predict", run, folder / "new", "--json"))
    probabilities = [answer["probability"] for answer in answers]
    assert np.ptp(probabilities) > 5 * TOLERANCE, f"the answers hardly depend on the image: {flags}"
    command = [sys.executable, "-c", script, *(answer["image"] for answer in answers)]
    rows = [line.split("\t") for line in subprocess.check_output(command, text=True).splitlines()]
    assert [row[1] for row in rows] == [answer["class"] for answer in answers], flags
    return float(abs(np.array([float(row[2]) for row in rows]) - probabilities).max())


def set_temperature(checkpoint: Path, temperature: float) -> None:
    with safetensors.safe_open(checkpoint, "numpy") as file:
        metadata = file.metadata()
    metadata["trainctl"] = json.dumps(json.loads(metadata["trainctl"]) | {"temperature": temperature})
    safetensors.numpy.save_file(safetensors.numpy.load_file(checkpoint), checkpoint, metadata)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        write_photos(Path(name))
        errors = [largest_error(Path(name), number, flags) for number, flags in enumerate(CASES)]
    for flags, error in zip(CASES, errors, strict=True):
        print(f"{flags}: probabilities differ by {error:.4f}")
    return 0 if max(errors) < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
