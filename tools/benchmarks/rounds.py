"""Train in long rounds, for their bytes on real interfaces and for their time on a link with latency.

usage: python3 tools/benchmarks/rounds.py build/trainctl CIFAR_FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

from counting import NETLAB, WATCHING, recorded
from processes import run

WORKERS = 4
JOB = f"--gpus none --network resnet8 --kv-store dist_allreduce -n {WORKERS} --batch-size 32 --threads 1"
JOB += " --num-epochs 10 --lr-schedule cosine --warmup-epochs 1 --lr 0.3"
JOB += " --gc-type 2bit --gc-pull requantize --gc-feedback 0.8 --sync-every 49"
DELAY = "--sync-delay 20"
FAR_LINK = "--bandwidth 10mbit --latency 100ms"


def main(trainctl: str, data: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:

        def train(name: str, flags: str, before: list[str]) -> tuple[str, Path]:
            folder = Path(scratch, name)
            command = [trainctl, "train", *JOB.split(), *flags.split(), "--data-dir", data]
            output = run([*before, *command, "--output-dir", str(folder)], {"XDG_STATE_HOME": scratch})[0]
            accuracy = json.loads((folder / "result.json").read_text())["epochs"][-1]["val_accuracy"]
            print(f"{name}: {accuracy:.2%} after {recorded(folder)[1]:.1f} s", flush=True)
            return output, folder

        near, far = (
            train(name, flags, [])[1] for name, flags in (("near", DELAY), ("far", f"{DELAY} {FAR_LINK}"))
        )
        print(f"under {DELAY}, {FAR_LINK} takes {recorded(far)[1] / recorded(near)[1]:.3f} times as long")

        output, folder = train(
            "hosts", "-H /run/hosts", [NETLAB, str(WORKERS), "1gbit", "bash", "-c", WATCHING, "-"]
        )
        sent = sum(map(int, output.split()[1:]))
        result = json.loads((folder / "result.json").read_text())
        # The least that an all-reduce of floats can send, without any header, save or start.
        plain = (
            sum(epoch["steps"] for epoch in result["epochs"]) * 2 * (WORKERS - 1) * 4 * result["parameters"]
        )
        parts = {
            "without compression, at least": plain,
            "on the interfaces": sent,
            "recorded": recorded(folder)[0],
            "of which the start": result["startup_bytes"],
            "and saves, validation and heartbeats": sum(epoch["other_bytes"] for epoch in result["epochs"]),
        }
        for name, count in parts.items():
            print(f"{name}: {count / 1e6:.1f} MB")
        print(f"{plain / sent:.0f} times fewer bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
