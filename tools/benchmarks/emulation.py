"""Set epoch times on emulated links, and projected ones, beside those on tools/netlab's real links.

usage: python3 tools/benchmarks/emulation.py build/trainctl
"""

import json
import sys
import tempfile
from pathlib import Path

from processes import run

NETLAB = str(Path(__file__).resolve().parents[1] / "netlab")
WORKERS, BATCH = 3, 16
RECIPE = f"--dataset shapes --network resnet20 -n {WORKERS} --batch-size {BATCH} --threads 1 --lr 0.001"
RECIPE += " --num-epochs 1 --num-val-examples 3"
# Enough for a few seconds, so that a projection leaves most of them out.
STEPS = {
    "10mbit": {"none": 4, "1bit": 60},
    "100mbit": {"none": 30, "1bit": 90},
    "1000mbit": {"none": 90, "1bit": 90},
}


def print_row(trainctl: str, store: str, codec: str, rate: str, steps: int) -> None:
    flags = f"{RECIPE} --kv-store {store} --gc-type {codec} --num-examples {steps * WORKERS * BATCH}".split()
    with tempfile.TemporaryDirectory() as folder:

        def step_seconds(name: str, prefix: list[str], more: list[str]) -> float:
            run([*prefix, trainctl, "train", *flags, *more, "--output-dir", f"{folder}/{name}"], {})
            seconds: float = json.loads(Path(folder, name, "result.json").read_text())["epochs"][0]["time_s"]
            return seconds / steps

        real = step_seconds("real", [NETLAB, str(WORKERS + 1), rate], ["-H", "/run/hosts"])
        emulated = step_seconds("emulated", [], ["--bandwidth", rate])
        projected = "-"
        if steps >= 30:
            seconds = step_seconds("projected", [], ["--bandwidth", rate, "--project-from", f"{folder}/real"])
            projected = f"{seconds / emulated - 1:+.0%}"
    print(
        f"| {store}, {codec} | {rate} | {real * 1e3:,.0f} | {emulated / real - 1:+.0%} | {projected} |",
        flush=True,
    )


def main(trainctl: str) -> None:
    print("| | link | real, ms a step | emulated, from real | projected, from emulated |")
    print("| --- |" + " ---: |" * 4)
    for store in ("dist_allreduce", "dist_sync"):
        for codec in ("none", "1bit"):
            for rate, steps in STEPS.items():
                print_row(trainctl, store, codec, rate, steps[codec])


if __name__ == "__main__":
    main(*sys.argv[1:])
