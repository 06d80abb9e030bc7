"""Train in long rounds, for their bytes on real interfaces and for their time on a link with latency.

usage: python3 tools/benchmarks/rounds.py build/trainctl CIFAR_FOLDER
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from counting import recorded
from interfaces import all_reduce_flags, count_traffic
from processes import run

WORKERS, PAIRS = 4, 3
JOB = "--network resnet8 --batch-size 32 --num-epochs 10 --lr-schedule cosine --warmup-epochs 1 --lr 0.3"
JOB += " --gc-type 2bit --gc-pull requantize --gc-feedback 0.8 --sync-every 49"
DELAY = "--sync-delay 40"
FAR_LINK = "--bandwidth 10mbit --latency 100ms"


def main(trainctl: str, data: str) -> None:
    job = [*JOB.split(), "--data-dir", data]
    with tempfile.TemporaryDirectory() as scratch:

        def seconds_of(name: str, flags: str) -> float:
            folder = Path(scratch, name)
            train = [trainctl, "train", *job, *all_reduce_flags(WORKERS), *flags.split()]
            run([*train, "--output-dir", str(folder)], {})
            accuracy = json.loads((folder / "result.json").read_text())["epochs"][-1]["val_accuracy"]
            seconds = recorded(folder)[1]
            print(f"{name}: {accuracy:.2%} after {seconds:.1f} s", flush=True)
            return seconds

        # The machine's speed drifts, so runs with and without the link take turns.
        ratios = [
            seconds_of(f"far-{pair}", f"{DELAY} {FAR_LINK}") / seconds_of(f"near-{pair}", DELAY)
            for pair in range(PAIRS)
        ]
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print(f"under {DELAY}, {FAR_LINK} takes {statistics.median(ratios):.3f} times as long ({spread})")
        count_traffic(trainctl, WORKERS, Path(scratch, "hosts"), job)


if __name__ == "__main__":
    main(*sys.argv[1:])
