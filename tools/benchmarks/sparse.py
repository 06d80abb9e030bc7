"""Time `trainctl bench sparse-adam` beside torch.optim.SparseAdam. As a script, this times the latter."""

import json
import statistics
import sys
import time
from argparse import Namespace

from processes import FAST_MALLOC, run

ROWS, WIDTH, REPEAT = 240_000, 512, 10


def pytorch_seconds(listed: int, threads: int, device: str) -> float:
    import torch  # Only in the child, so that the parent stays small.

    torch.set_num_threads(threads)
    weights = torch.zeros(ROWS, WIDTH, device=device, requires_grad=True)
    optimizer = torch.optim.SparseAdam([weights], lr=0.01)
    times = []
    for _ in range(REPEAT + 1):
        rows = torch.randperm(ROWS, device=device)[:listed]
        values = torch.rand(listed, WIDTH, device=device)
        weights.grad = torch.sparse_coo_tensor(rows[None], values, weights.shape).coalesce()
        weights[0, 0].item()  # Waits for a GPU.
        start = time.perf_counter()
        optimizer.step()
        weights[0, 0].item()
        times.append(time.perf_counter() - start)
    return statistics.mean(times[1:])


def bench_sparse(options: Namespace) -> None:
    def ours(listed: int, lazy: int) -> dict[str, float]:
        command = [str(options.trainctl), "bench", "sparse-adam", "--json", f"--threads={options.threads}"]
        command += [f"--dim-in={ROWS}", f"--dim-out={WIDTH}", f"--nnr={listed}", f"--repeat={REPEAT}"]
        output, _ = run([*command, f"--lazy-update={lazy}", *(["--gpus=0"] if options.gpu else [])], {})
        result: dict[str, float] = json.loads(output)
        return result

    print(f"\n| rows | lazy, ms | SparseAdam, ms | ratio | standard, ms | of bandwidth |\n|{' ---: |' * 6}")
    for listed in (1280, 12800):
        lazy = ours(listed, 1)["seconds_per_update"]
        peer = [sys.executable, __file__, str(listed), str(options.threads), "cuda" if options.gpu else "cpu"]
        theirs = float(run(peer, FAST_MALLOC)[0])
        standard = ours(listed, 0)
        cells = f"{listed:,} | {lazy * 1e3:.2f} | {theirs * 1e3:.2f} | {theirs / lazy:.1f}x"
        share = f"{standard['share_of_bandwidth']:.0%} of {standard['bandwidth_bytes_per_s'] / 1e9:.0f} GB/s"
        print(f"| {cells} | {standard['seconds_per_update'] * 1e3:.1f} | {share} |", flush=True)


if __name__ == "__main__":
    print(pytorch_seconds(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
