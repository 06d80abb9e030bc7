"""Check that trainctl reads what pyarrow and PyTorch write, and that no such file runs code."""

import argparse
import enum
import io
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
import torch
import torchvision
from executable import run_trainctl, trainctl
from PIL import Image

NAMES = ["owl", "cat, big"]


class Stage(enum.Enum):
    FIT = "fit"


class Settings(dict[str, Any]):
    """As Lightning's AttributeDict."""


class RunsCode:
    def __init__(self, function: Any, *arguments: Any) -> None:
        self.call = (function, arguments)

    def __reduce__(self) -> Any:
        return self.call


def expect_refusal(cause: str, *arguments: str | Path) -> None:
    done = run_trainctl(*arguments)
    assert done.returncode == 2 and cause in done.stderr, f"{arguments}: {done.returncode}, {done.stderr}"


def png(label: int, seed: int) -> bytes:
    pixels = np.random.default_rng(seed).integers(0, 50, (8, 8, 3), np.uint8)
    pixels[..., label] += 200
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def check_parquet(folder: Path) -> None:
    """As Hugging Face's datasets lays them out. The labels of the test part are secret."""
    features = {"info": {"features": {"label": {"names": NAMES, "_type": "ClassLabel"}}}}
    (folder / "set/data").mkdir(parents=True)
    for first, name in enumerate(
        ("train-00000-of-00002", "train-00001-of-00002", "validation-00000", "test-00000")
    ):
        rows = [
            {
                "id": i,
                "image": {"bytes": png(i % 2, 10 * first + i), "path": None},
                "label": -1 if first == 3 else i % 2,
            }
            for i in range(10)
        ]
        table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps(features)})
        pyarrow.parquet.write_table(table, folder / f"set/data/{name}.parquet")
    flags = ["--network", "resnet8", "--batch-size", "5", "--lr", "0.02", "--best-by", "last"]
    trainctl("train", "--data-dir", folder / "set", "--output-dir", folder / "run", *flags)
    data = json.loads((folder / "run/result.json").read_text())["dataset"]
    assert (data["train_examples"], data["val_examples"]) == (20, 10), data
    for label, name in enumerate(NAMES):
        (folder / "new.png").write_bytes(png(label, 99))
        assert (
            json.loads(trainctl("predict", folder / "run", folder / "new.png", "--json"))[0]["class"] == name
        )
    shard = folder / "set/data/validation-00000.parquet"
    shard.write_bytes(shard.read_bytes()[:-9])
    expect_refusal("validation-00000.parquet is cut", "data", "check", folder / "set")


def check_weights(folder: Path) -> None:
    torch.manual_seed(0)
    net = torchvision.models.resnet18(num_classes=5).eval().to(memory_format=torch.channels_last)
    pixels = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    Image.fromarray(pixels).save(folder / "photo.png")
    prepare = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    expected = net(prepare(Image.fromarray(pixels))[None])[0].detach().numpy()
    state = net.state_dict()
    settings = Settings(
        stage=Stage.FIT, options=argparse.Namespace(root=Path("photos")), best=np.float64(0.5)
    )
    lightning = {
        "epoch": 3,
        "hyper_parameters": settings,
        "state_dict": {f"model.{k}": v for k, v in state.items()},
    }
    for name, saved, is_zip in (
        ("plain.pth", state, True),
        ("old.pth", state, False),
        ("last.ckpt", lightning, True),
        (
            "reference.pt",
            {"model": state, "optimizer": torch.optim.Adam(net.parameters()).state_dict()},
            True,
        ),
    ):
        torch.save(saved, folder / name, _use_new_zipfile_serialization=is_zip)
        logits = json.loads(trainctl("predict", folder / name, folder / "photo.png", "--json"))[0]["logits"]
        assert abs(logits - expected).max() < 1e-3, name

    bad, marker = folder / "bad.pth", folder / "ran"
    for is_zip in (True, False):
        for code in (
            RunsCode(os.system, f"touch {marker}"),
            RunsCode(subprocess.Popen, ["touch", str(marker)]),
            RunsCode(exec, f"open({str(marker)!r}, 'w')"),
        ):
            torch.save({"state_dict": state, "extra": code}, bad, _use_new_zipfile_serialization=is_zip)
            expect_refusal("would run code", "predict", bad, folder / "photo.png")
            assert not marker.exists()
    torch.save(net, bad)
    expect_refusal("holds no state_dict", "predict", bad, folder / "photo.png")
    bad.write_bytes((folder / "plain.pth").read_bytes()[:99_999])
    expect_refusal("is cut", "predict", bad, folder / "photo.png")


def main() -> None:
    for check in (check_parquet, check_weights):
        with tempfile.TemporaryDirectory() as name:
            os.environ["XDG_CACHE_HOME"] = name
            check(Path(name))
            assert not list(Path(name).glob("trainctl/converted/.*")), "a conversion was left half done"
        print(f"{check.__name__}: passed", flush=True)


if __name__ == "__main__":
    main()
