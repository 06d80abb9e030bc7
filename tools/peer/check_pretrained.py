"""Check that published weights give their own library's logits in trainctl, to 1e-3, and its preprocessing.

usage: tools/python tools/peer/check_pretrained.py [timm/resnet18.a1_in1k microsoft/resnet-50]

It downloads the weights from huggingface.co, and prints where they are.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from torch import Tensor

TRAINCTL = Path(__file__).resolve().parents[2] / "build/trainctl"


def load(repository: str, folder: str) -> tuple[Callable[[Image.Image], Tensor], list[str]]:
    """From an image to its logits, through the library's own preprocessing; and any names of classes."""
    if repository.startswith("timm/"):
        model = timm.create_model(f"hf_hub:{repository}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return lambda image: model(prepare(image)[None])[0], []
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder).eval()
    names = [model.config.id2label[index] for index in range(model.config.num_labels)]
    return lambda image: model(**processor(image, return_tensors="pt")).logits[0], names


@torch.no_grad()
def check(repository: str) -> bool:
    weights = snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])
    logits_of, names = load(repository, weights)
    config = json.loads(Path(weights, "config.json").read_text())
    fraction = config.get("pretrained_cfg", {}).get("crop_pct", 0.875)
    side = int(224 / fraction)
    random = np.random.default_rng(0)
    noise = [Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in (3, 9, 40)]
    with tempfile.TemporaryDirectory() as folder:
        # The library resizes to `side` and then crops. With a frame of one colour, which the crop cuts off,
        # it sees the very bytes that are in the file, and so does trainctl without its crop.
        exact = [image.resize((224, 224)) for image in noise]
        framed = [Image.new("RGB", (side, side)) for _ in exact]
        for frame, image in zip(framed, exact, strict=True):
            frame.paste(image, (round((side - 224) / 2),) * 2)
        photos = [image.resize((500, 375)) for image in noise]
        for index, image in enumerate(exact + photos):
            image.save(f"{folder}/{index}.png")
        bare = Path(folder, "bare")
        bare.mkdir()
        for file in Path(weights).iterdir():
            if file.suffix == ".json":
                bare.joinpath(file.name).write_text(file.read_text().replace(f": {fraction}", ": 1"))
            else:
                bare.joinpath(file.name).symlink_to(file)
        uncropped, cropped = (
            json.loads(subprocess.check_output([str(TRAINCTL), "predict", str(model), folder, "--json"]))
            for model in (bare, weights)
        )

    def error(answers: list[dict[str, list[float]]], images: list[Image.Image]) -> float:
        pairs = zip(answers, images, strict=True)
        return max(float((torch.tensor(a["logits"]) - logits_of(image)).abs().max()) for a, image in pairs)

    same_pixels = error(uncropped[:3], framed)
    with_crop, without = error(cropped[3:], photos), error(uncropped[3:], photos)
    print(f"{weights}\n  largest difference in a logit: {same_pixels:.1e} on the same pixels;")
    print(f"  {with_crop:.2f} where each resizes a photo, and {without:.2f} if trainctl ignored the crop")
    named = not names or all(answer["class"] == names[answer["index"]] for answer in cropped)
    return same_pixels < 1e-3 and with_crop < without / 10 and named


if __name__ == "__main__":
    results = [check(name) for name in sys.argv[1:] or ["timm/resnet18.a1_in1k", "microsoft/resnet-50"]]
    sys.exit(0 if all(results) else 1)
