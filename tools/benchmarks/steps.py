"""Time trainctl's whole training step beside PyTorch's, and compare their peak memory.

In each round PyTorch takes its steps, and then trainctl. The first round finds PyTorch's fastest mode.
The median round counts, because shared machines drift.
"""

import json
import os
import statistics
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from links import bench_links
from PIL import Image
from processes import FAST_MALLOC, answering, run
from sparse import bench_sparse

TOOLS = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Case:
    network: str
    batch: int
    steps: int
    side: int = 32

    @property
    def name(self) -> str:
        return f"{self.network}-224" if self.network == "resnet18" and self.side == 224 else self.network


CASES = [
    Case("resnet20", 128, 12),
    Case("resnet110", 128, 3),
    Case("densenet100", 64, 2),
    Case("squeezenet1.0", 32, 2, 224),
    Case("airbench", 2000, 1),
    Case("resnet18", 128, 1),
    Case("resnet18", 32, 1, 224),
    Case("resnet50", 32, 1, 224),
    Case("densenet121", 16, 1, 224),
    Case("mobilenetv3_small_100", 32, 4, 224),
    Case("efficientnet_b0", 32, 1, 224),
    Case("convnext_atto", 32, 1, 224),
    Case("vit_tiny_patch16_224", 32, 1, 224),
    Case("dinov2-small", 8, 1, 224),
    Case("vit-cifar", 128, 12),
]
GPU_BATCHES = {"resnet50": 256}
MOST_EXAMPLES = 50_000  # Of the data set shapes50k.


class Bench:
    def __init__(self, case: Case, options: Namespace) -> None:
        self.case = case = (
            replace(case, batch=GPU_BATCHES.get(case.name, case.batch)) if options.gpu else case
        )
        self.options = options
        self.steps = min(40, MOST_EXAMPLES // case.batch) if options.gpu else case.steps
        self.flags = ["--dataset=shapes50k", f"--network={case.network}", f"--batch-size={case.batch}"]
        self.flags += [f"--image-shape=3,{case.side},{case.side}", f"--dtype={options.dtype}"]
        self.flags += [f"--num-examples={self.steps * case.batch}", "--num-val-examples=1"]
        # PyTorch's step is plain SGD, except for airbench.
        self.flags += [] if case.network == "airbench" else ["--recipe=none"]
        self.flags += ["--gpus=0"] if options.gpu else ["--gpus=none", f"--threads={options.threads}"]

    def tell(self, figure: str) -> None:
        """A borrowed GPU's time may end before the row is complete, so there each figure is told at once."""
        if self.options.gpu:
            print(f"{self.case.name}: {figure}", file=sys.stderr)

    def trainctl(self) -> tuple[float, float]:
        """Images a second in the last of two epochs, and the peak memory."""
        with tempfile.TemporaryDirectory() as folder:
            command = [str(self.options.trainctl), "train", *self.flags, "--output-dir", folder]
            _, megabytes = run([*command, "--num-epochs=2", "--lr=0.001"], {})
            epoch = json.loads(Path(folder, "result.json").read_text())["epochs"][-1]
        waiting = epoch["data_s"] / epoch["time_s"]
        self.tell(
            f"trainctl {epoch['images_per_s']:.0f} images/s, waiting {waiting:.0%} of the time for data"
        )
        return epoch["images_per_s"], megabytes

    def peer(self, mode: str) -> list[str]:
        command = [sys.executable, str(TOOLS / "peer/torch_step.py"), self.case.network, "--mode", mode]
        command += ["--batch-size", str(self.case.batch), "--steps", str(self.steps)]
        command += ["--threads", str(self.options.threads), "--device", "cuda" if self.options.gpu else "cpu"]
        return [*command, "--side", str(self.case.side), "--dtype", self.options.dtype]

    def pytorch(self, mode: str) -> float:
        """Images a second."""
        rate = float(run(self.peer(mode), FAST_MALLOC)[0])
        self.tell(f"PyTorch {mode} {rate:.0f} images/s")
        return rate

    def shares(self, images_a_second: float) -> list[str]:
        """Of the limit that `bench step` gives, and of the peak, by a direct convolution's products."""
        command = [str(self.options.trainctl), "bench", "step", *self.flags, "--repeat=1", "--json"]
        profile = json.loads(run(command, {})[0])
        seconds = self.case.batch / images_a_second
        at_peak = sum(op["flops"] for op in profile["ops"]) / profile["peak_flops"]
        return [f"{profile['limit_s'] / seconds:.0%}", f"{at_peak / seconds:.0%}"]

    def row(self) -> list[str]:
        compiles = self.options.compile and not self.options.gpu
        modes = [*self.options.modes.split(","), *(["compiled"] if compiles else [])]
        rounds = []
        with ExitStack() as stack:
            # PyTorch starts and warms up for longer than it is timed, so on a CPU it waits between rounds.
            # On a GPU it would keep the memory that trainctl needs.
            timers = {
                mode: partial(self.pytorch, mode)
                if self.options.gpu
                else stack.enter_context(answering([*self.peer(mode), "--on-request"], FAST_MALLOC))
                for mode in modes
            }
            for _ in range(self.options.rounds):
                theirs, mode = max((float(timer()), mode) for mode, timer in timers.items())
                timers = {mode: timers[mode]}
                ours, our_memory = self.trainctl()
                rounds.append((ours / theirs, ours, theirs, mode))
        ratio, ours, theirs, mode = statistics.median_low(rounds)
        cells = [self.case.name, str(self.case.batch), f"{ours:.0f}", f"{theirs:.0f} ({mode})"]
        cells += [f"{ratio:.2f}x ({min(rounds)[0]:.2f} to {max(rounds)[0]:.2f})"]
        cells += ["-", "-"] if self.options.speed_only else self.shares(ours)
        if self.options.gpu:
            return [*cells, f"{ours / self.pytorch('compiled'):.2f}x" if self.options.compile else "-"]
        if self.options.speed_only:
            return [*cells, "-"]
        their_memory = run(self.peer(mode), {})[1]
        return [*cells, f"{our_memory:.0f} / {their_memory:.0f} = {our_memory / their_memory:.0%}"]


def streaming_row(images: int, options: Namespace) -> str:
    """An epoch of SqueezeNet 1.1 on a folder of 224-pixel JPEGs."""
    with tempfile.TemporaryDirectory() as folder:
        for index in range(images + 2):
            path = Path(folder, "train" if index < images else "val", str(index % 2), f"{index}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.frombytes("RGB", (56, 56), os.urandom(56 * 56 * 3)).resize((224, 224)).save(
                path, quality=90
            )
        command = [str(options.trainctl), "train", "--network", "squeezenet1.1", "--batch-size", "32"]
        _, megabytes = run(
            [*command, "--num-epochs", "1", "--data-dir", folder, "--output-dir", f"{folder}/run"], {}
        )
        epoch = json.loads(Path(folder, "run/result.json").read_text())["epochs"][0]
    share = epoch["data_s"] / epoch["time_s"]
    return f"| {images} | {epoch['images_per_s']:.0f} | {share:.1%} | {megabytes:.1f} |"


def main() -> None:
    names = [*(case.name for case in CASES), "streaming", "links", "sparse-adam"]
    parser = ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"of {', '.join(names)} (all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--compile", action="store_true", help="also try torch.compile, which takes minutes")
    parser.add_argument("--modes", default="channels-last,channels-first", help="PyTorch's eager ones to try")
    parser.add_argument("--speed-only", action="store_true", help="leave out the limit and the memory")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--gpu", action="store_true", help="on GPU 0; speed only")
    parser.add_argument("--trainctl", type=Path, default=TOOLS.parent / "build/trainctl")
    options = parser.parse_args()
    for unknown in set(options.networks) - set(names):
        parser.error(f"{unknown} is not among the benchmarks")

    heading = ["network", "batch", "trainctl, images/s", "PyTorch, images/s", "ratio", "of the limit"]
    heading.append("of the peak")
    heading.append("over torch.compile" if options.gpu else "peak MB, trainctl / PyTorch")
    cases = [case for case in CASES if not options.networks or case.name in options.networks]
    if options.gpu and options.compile and len(cases) > 1:
        # Compiling takes minutes with the GPU idle, so all do it at once. The timed runs find it cached.
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda case: Bench(case, options).pytorch("compiled"), cases))
    if cases:
        print(f"| {' | '.join(heading)} |\n|{' --- |' * len(heading)}")
    for case in cases:
        print(f"| {' | '.join(Bench(case, options).row())} |", flush=True)
    if not options.gpu and (not options.networks or "streaming" in options.networks):
        print("\n| JPEG files | images/s | data_s / time_s | peak MB |\n| --- | --- | --- | --- |")
        for images in (320, 3200):
            print(streaming_row(images, options), flush=True)
    if not options.gpu and (not options.networks or "links" in options.networks):
        bench_links(options.trainctl, options.rounds)
    if not options.networks or "sparse-adam" in options.networks:
        bench_sparse(options)


if __name__ == "__main__":
    main()
