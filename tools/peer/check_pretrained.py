"""Check that published weights give PyTorch's logits in trainctl, to 1e-3.

usage: tools/python tools/peer/check_pretrained.py [timm/resnet18.a1_in1k]

It downloads the weights from huggingface.co, and prints where they are.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import networks
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms

TRAINCTL = Path(__file__).resolve().parents[2] / "build/trainctl"


def main(repository: str = "timm/resnet18.a1_in1k") -> None:
    weights = hf_hub_download(repository, "model.safetensors")
    model = networks.build(repository.split("/")[1].split(".")[0], classes=1000, side=224)
    model.load_state_dict(load_file(weights))
    # At 256 pixels the centre crop needs no resampling, so both sides see the same bytes.
    random = np.random.default_rng(0)
    images = [
        Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((256, 256))
        for n in (3, 9, 40, 256)
    ]
    crop = transforms.Compose([transforms.CenterCrop(224), transforms.ToTensor()])
    with torch.no_grad():
        expected = model.eval()(networks.normalize(torch.stack([crop(image) for image in images])))

    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{index}.png" for index in range(len(images))]
        for image, path in zip(images, paths, strict=True):
            image.save(path)
        output = subprocess.check_output([str(TRAINCTL), "predict", weights, *paths, "--json"])
    error = (torch.tensor([result["logits"] for result in json.loads(output)]) - expected).abs().max()
    print(f"{weights}\nlargest difference in a logit: {error:.1e}")
    sys.exit(0 if error < 1e-3 else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
