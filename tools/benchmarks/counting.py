"""Set a whole job's recorded bytes and time beside the interfaces' counters and the clock.

usage: python3 tools/benchmarks/counting.py build/trainctl
"""

import json
import sys
import tempfile
from pathlib import Path

from links import PRINT_SENT
from processes import run

NETLAB = str(Path(__file__).resolve().parents[1] / "netlab")
RATE, BURST = "20mbit", "6kb"
RECIPE = "--gpus none --dataset shapes --network resnet8 -n 2 --batch-size 16 --threads 1 --lr 0.01"
RECIPE += " --num-epochs 4 --num-examples 4096 --num-val-examples 256"
ROUNDS = "--gc-type 1bit --gc-pull requantize --sync-every 32"
JOBS = {
    "one server, none": "--kv-store dist_sync --num-examples 256",
    "one server, 1bit": "--kv-store dist_sync --gc-type 1bit",
    "one server, 1bit in rounds of 32": f"--kv-store dist_sync {ROUNDS}",
    "all-reduce, none": "--kv-store dist_allreduce --num-examples 512",
    "all-reduce, 1bit": "--kv-store dist_allreduce --gc-type 1bit",
    "all-reduce, 1bit in rounds of 32": f"--kv-store dist_allreduce {ROUNDS}",
    "asynchronous, none": "--kv-store dist_async --num-examples 256",
}
# Runs a command, then prints its nanoseconds, and what each host's interface has sent.
WATCHING = f'start=$(date +%s%N); "$@" >&2 && echo $(($(date +%s%N) - start)) && {PRINT_SENT}'


def counted(hosts: int, rate: str, train: list[str], environment: dict[str, str]) -> tuple[int, float]:
    """Trains on hosts of netlab, and gives the bytes on their interfaces and the seconds by the clock."""
    watched = [NETLAB, str(hosts), rate, "bash", "-c", WATCHING, "-", *train, "-H", "/run/hosts"]
    nanoseconds, *sent = map(int, run(watched, environment)[0].split())
    return sum(sent), nanoseconds / 1e9


def recorded(folder: Path) -> tuple[int, float]:
    """The job's bytes and seconds."""
    result = json.loads((folder / "result.json").read_text())
    sent = sum(epoch[f"{kind}_bytes"] for epoch in result["epochs"] for kind in ("push", "pull", "other"))
    return result["startup_bytes"] + sent, result["startup_s"] + sum(e["wall_s"] for e in result["epochs"])


def main(trainctl: str) -> None:
    print("| | MB on the interfaces | recorded | s by the clock | recorded | emulated, from recorded |")
    print("| --- |" + " ---: |" * 5)
    for name, flags in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            real, emulated = Path(folder, "real"), Path(folder, "emulated")
            train = [trainctl, "train", *RECIPE.split(), *flags.split(), "--output-dir"]
            sent, clock = counted(3, RATE, [*train, str(real)], {"NETLAB_BURST": BURST})
            run([*train, str(emulated), "--bandwidth", RATE], {})
            (our_bytes, our_seconds), (_, emulated_seconds) = recorded(real), recorded(emulated)
        cells = f"{sent / 1e6:.1f} | {our_bytes / sent - 1:+.0%} | {clock:.1f}"
        cells += f" | {our_seconds / clock - 1:+.0%} | {emulated_seconds / our_seconds - 1:+.0%}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
