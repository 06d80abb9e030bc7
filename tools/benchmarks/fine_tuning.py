"""Fine-tune on draws of photos with trainctl's defaults, beside PyTorch's tuned probe and fine-tuning.

usage: tools/python tools/benchmarks/fine_tuning.py PHOTOS

PHOTOS has `train`, `validation` and `test`, with a folder for each class. PyTorch's settings are chosen on
the validation photos, and all are scored on the test photos.
"""

import ctypes
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch
from processes import run

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tools/peer"))

from torch_fine_tune import Images, Setting, accuracy, body_of, fine_tune, linear_probe  # noqa: E402

RESNET = "timm/resnet18.a1_in1k"
MODELS = ["facebook/dinov2-small", "timm/mobilenetv3_small_100.lamb_in1k", RESNET]
CROP_FRACTIONS = (0.875, 1)
DECAYS = (1e-5, 1e-4, 1e-3, 1e-2)
EARLY_LAYERS = ("conv1", "bn1", "layer1", "layer2")
SETTINGS = [Setting(1.5e-4, ()), Setting(1.5e-4, EARLY_LAYERS), Setting(5e-4, EARLY_LAYERS)]


def keep_freed_memory() -> None:
    """Page faults would halve PyTorch's speed."""
    trim_threshold, most_mappings = -1, -4
    for option, value in ((trim_threshold, 2**31 - 1), (most_mappings, 0)):
        ctypes.CDLL(None).mallopt(option, value)


class Photos:
    def __init__(self, options: Namespace) -> None:
        self.folder: Path = options.photos
        self.classes = sorted(path.name for path in (self.folder / "train").iterdir())
        self.draws = [
            random.Random(seed).sample(self.files("train"), options.images) for seed in range(options.draws)
        ]
        self.validation = Images(self.files("validation"), self.classes)
        self.test = Images(self.files("test"), self.classes)

    def files(self, part: str) -> list[Path]:
        return sorted((self.folder / part).glob("*/*"))


def ours(options: Namespace, model: str, files: list[Path]) -> tuple[float, float, float]:
    """The accuracy, the seconds of the whole command, and the calibration error."""
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            link = Path(folder, "photos", file.parent.name, file.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())
        trainctl = str(options.trainctl)
        flags = [
            "--gpus=none",
            f"--data-dir={folder}/photos",
            f"--init-weights=hf:{model}",
            f"--output-dir={folder}/run",
        ]
        start = time.perf_counter()
        run([trainctl, "train", *flags], {})
        seconds = time.perf_counter() - start
        scores = json.loads(
            run([trainctl, "eval", f"{folder}/run", f"--data-dir={options.photos}/test", "--json"], {})[0]
        )
    return scores["accuracy"], seconds, scores["calibration_error"]


def probe_accuracies(model: str, photos: Photos, bfloat16: bool) -> list[float]:
    """With the crop and the decay that do best on the validation photos, over all draws."""
    body, files = body_of(model), sorted(set(itertools.chain(*photos.draws)))
    train = Images(files, photos.classes)
    rows = [[files.index(file) for file in draw] for draw in photos.draws]
    tried = []
    for fraction in CROP_FRACTIONS:
        features, judged = (part.outputs(body, fraction, bfloat16) for part in (train, photos.validation))
        for decay in DECAYS:
            heads = [linear_probe(features[own], train.labels[own], decay) for own in rows]
            tried.append(
                (sum(accuracy(head(judged), photos.validation.labels) for head in heads), fraction, heads)
            )
    _, fraction, heads = max(tried, key=lambda attempt: attempt[0])
    features = photos.test.outputs(body, fraction, bfloat16)
    return [accuracy(head(features), photos.test.labels) for head in heads]


def tuned_fine_tunings(photos: Photos, bfloat16: bool) -> list[tuple[float, float]]:
    """Each draw's accuracy and seconds, which leave out Python's imports and the loading of weights."""

    def score(tuned: torch.nn.Module, part: Images) -> float:
        return accuracy(part.outputs(tuned, 1, bfloat16), part.labels)

    first = {
        setting: fine_tune(RESNET, photos.draws[0], photos.classes, setting, bfloat16) for setting in SETTINGS
    }
    best = max(SETTINGS, key=lambda setting: score(first[setting][0], photos.validation))
    times = [round(seconds) for _, seconds in first.values()]
    print(f"  PyTorch fine-tunes at {best}; its settings took {times} s")
    others = [fine_tune(RESNET, draw, photos.classes, best, bfloat16) for draw in photos.draws[1:]]
    return [(score(tuned, photos.test), seconds) for tuned, seconds in [first[best], *others]]


def listed(accuracies: list[float]) -> str:
    return f"{statistics.mean(accuracies):.1%} ({', '.join(f'{each:.1%}' for each in accuracies)})"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--trainctl", type=Path, default=ROOT / "build/trainctl")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--images", type=int, default=300)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--bfloat16", action="store_true", help="for PyTorch, where that is faster")
    options = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(0)
    photos = Photos(options)
    for model in options.models:
        print(model, flush=True)
        accuracies, seconds, errors = map(
            list, zip(*(ours(options, model, draw) for draw in photos.draws), strict=True)
        )
        each_error = ", ".join(f"{error:.3f}" for error in errors)
        print(f"  trainctl: {listed(accuracies)} in {statistics.mean(seconds):.1f} s")
        print(f"  its calibration errors: {each_error}")
        # MobileNet is quick enough in float32, which can only help its probe.
        in_bfloat16 = options.bfloat16 and "mobilenet" not in model
        print(f"  probe: {listed(probe_accuracies(model, photos, in_bfloat16))}")
        if model == RESNET:
            accuracies, seconds = map(list, zip(*tuned_fine_tunings(photos, options.bfloat16), strict=True))
            print(f"  fine-tuning: {listed(accuracies)} in {statistics.mean(seconds):.1f} s")


if __name__ == "__main__":
    main()
