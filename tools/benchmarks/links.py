"""Time every codec on shaped links, beside `trainctl explain`'s prediction and PyTorch's DDP."""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from processes import FAST_MALLOC, run

TOOLS = Path(__file__).resolve().parents[1]
WORKERS = 3
BATCH = 16
SECONDS_A_CELL = 1.5
RATES = ("10mbit", "100mbit", "1000mbit")
# Beside the defaults: the smallest settings, and for these, all-reduce, which is what DDP does.
SMALLEST = ["--gc-rank", "1", "--gc-ratio", "0.001"]
VARIANTS: list[tuple[str, list[str], tuple[str, ...]]] = [
    (
        "dist_sync",
        [],
        (
            "none",
            "1bit, pull full",
            "2bit",
            "1bit",
            "1bit, pull requantize",
            "powersgd, rank 4",
            "topk, ratio 0.01",
        ),
    ),
    ("dist_sync", SMALLEST, ("topk, ratio 0.001",)),
    ("dist_allreduce", SMALLEST, ("none", "1bit, pull requantize", "powersgd, rank 1")),
]
# In tools/netlab, prints what each host's interface has sent.
PRINT_SENT = """for host in $(cat /run/hosts); do
  ip netns exec "$host" cat /sys/class/net/eth0/statistics/tx_bytes; done"""
COUNTING = f'"$@" >&2 && {PRINT_SENT}'


class Lab:
    def __init__(self, trainctl: Path, rate: str, store: str, batch: int = BATCH) -> None:
        self.trainctl = str(trainctl)
        self.batch = batch
        self.netlab = [str(TOOLS / "netlab"), str(WORKERS + 1), rate]
        self.flags = (
            f"--dataset shapes --network resnet20 --batch-size {batch} --threads 1 -n {WORKERS}".split()
        )
        self.flags += ["--kv-store", store, "-H", "/run/hosts", "--lr", "0.001", "--num-val-examples", "3"]

    def explain(self, flags: list[str]) -> dict[str, Any]:
        output, _ = run(
            [*self.netlab, self.trainctl, "explain", "--gpus=none", "--json", *self.flags, *flags], {}
        )
        return {codec["name"]: codec for codec in json.loads(output)["codecs"]}

    def train(self, flags: str, steps: int) -> tuple[dict[str, float], int]:
        """One epoch's record, and the bytes that the interfaces sent during the whole run."""
        with tempfile.TemporaryDirectory() as folder:
            command = [
                self.trainctl,
                "train",
                "--gpus=none",
                *self.flags,
                *flags.split(),
                "--output-dir",
                folder,
            ]
            command += ["--num-epochs", "1", "--num-examples", str(steps * WORKERS * self.batch)]
            output, _ = run([*self.netlab, "bash", "-c", COUNTING, "-", *command], {})
            epoch = json.loads(Path(folder, "result.json").read_text())["epochs"][0]
        return epoch, sum(map(int, output.split()))


def time_round(lab: Lab, flags: list[str], names: tuple[str, ...]) -> list[tuple[float, float, float]]:
    """For each codec: its bytes and seconds a step, and the seconds that were predicted just before."""
    predictions = lab.explain(flags)
    cells = []
    for name in names:
        predicted = predictions[name]["step_s"]
        epoch, _ = lab.train(predictions[name]["flags"], max(2, round(SECONDS_A_CELL / predicted)))
        moved = epoch["push_bytes"] + epoch["pull_bytes"]
        cells.append((moved / epoch["steps"], epoch["time_s"] / epoch["steps"], predicted))
    return cells


def time_cells(trainctl: Path, rate: str, rounds: int) -> None:
    print(f"\n| {rate} | bytes a step | ms a step | predicted | error |\n| --- |{' ---: |' * 4}")
    for store, flags, names in VARIANTS:
        lab = Lab(trainctl, rate, store)
        by_round = [time_round(lab, flags, names) for _ in range(rounds)]
        for index, name in enumerate(names):
            moved, step, predicted = (
                statistics.median(cells[index][i] for cells in by_round) for i in range(3)
            )
            cells = f"{moved:,.0f} | {step * 1e3:.0f} | {predicted * 1e3:.0f} | {predicted / step - 1:+.0%}"
            print(f"| {store}, {name} | {cells} |", flush=True)
    peer = [sys.executable, str(TOOLS / "peer/torch_ddp.py"), "resnet20", f"--batch-size={BATCH}"]
    output, _ = run([*lab.netlab, *peer, f"--workers={WORKERS}", f"--seconds={SECONDS_A_CELL}"], FAST_MALLOC)
    for name, seconds in json.loads(output).items():
        print(f"| PyTorch DDP, {name} | | {seconds * 1e3:.0f} | | |", flush=True)


def check_costs(trainctl: Path) -> None:
    """Starting, validating and saving send bytes too, so two runs of different lengths are subtracted."""
    print("\n| codec | counted bytes / interfaces' | codec_s / time_s at batch 128 |\n| --- | ---: | ---: |")
    lab = Lab(trainctl, "1000mbit", "dist_sync")
    for codec in ("none", "2bit", "1bit", "1bit --gc-pull requantize", "powersgd", "topk"):
        (short, sent_short), (long, sent_long) = (lab.train(f"--gc-type {codec}", steps) for steps in (2, 42))
        counted = sum(long[key] - short[key] for key in ("push_bytes", "pull_bytes"))
        large, _ = Lab(trainctl, "1000mbit", "dist_sync", 128).train(f"--gc-type {codec}", 4)
        shares = f"{counted / (sent_long - sent_short):.1%} | {large['codec_s'] / large['time_s']:.2%}"
        print(f"| {codec} | {shares} |", flush=True)


def bench_links(trainctl: Path, rounds: int) -> None:
    for rate in RATES:
        # On the slowest links each run takes ten seconds to start and save.
        time_cells(trainctl, rate, 1 if rate == RATES[0] else rounds)
    check_costs(trainctl)
