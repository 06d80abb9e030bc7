"""Train under all-reduce on hosts of tools/netlab, and count what their interfaces send in the whole job.

usage: python3 tools/benchmarks/interfaces.py build/trainctl WORKERS OUTPUT_DIR [flags of train]
"""

import json
import sys
import tempfile
from pathlib import Path

from counting import counted, recorded


def all_reduce_flags(workers: int) -> list[str]:
    return f"--gpus none --kv-store dist_allreduce -n {workers} --threads 1".split()


def count_traffic(trainctl: str, workers: int, folder: Path, flags: list[str]) -> None:
    # The counters start at zero with the lab, so they would miss the first part of a resumed job.
    if folder.exists():
        sys.exit(f"{folder} exists, and only a whole job can be counted. Name a new folder")
    train = [trainctl, "train", *flags, *all_reduce_flags(workers), "--output-dir", str(folder)]
    with tempfile.TemporaryDirectory() as state:
        sent = counted(workers, "1gbit", train, {"XDG_STATE_HOME": state})[0]
    result = json.loads((folder / "result.json").read_text())
    epochs = result["epochs"]
    # The least that an all-reduce of floats can send, without any header, save or start.
    plain = sum(epoch["steps"] for epoch in epochs) * 2 * (workers - 1) * 4 * result["parameters"]
    parts = {
        "without compression, at least": plain,
        "on the interfaces": sent,
        "recorded": recorded(folder)[0],
        "of which the start": result["startup_bytes"],
        "and saves, validation and heartbeats": sum(epoch["other_bytes"] for epoch in epochs),
    }
    for name, count in parts.items():
        print(f"{name}: {count / 1e6:.1f} MB")
    print(f"{plain / sent:.0f} times fewer bytes, at an accuracy of {epochs[-1]['val_accuracy']:.2%}")


if __name__ == "__main__":
    if len(sys.argv) < 4 or not sys.argv[2].isdecimal() or int(sys.argv[2]) < 2:
        sys.exit(__doc__)
    count_traffic(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
