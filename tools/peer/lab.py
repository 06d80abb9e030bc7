"""Make the first hosts of tools/netlab one PyTorch job, with a thread each."""

import json
import os
import signal
import subprocess
import sys
from typing import NoReturn

import torch
import torch.distributed as dist


def join(rank: int, workers: int) -> None:
    """Rank 0 starts the others, with its own arguments and their `--rank`."""
    for other in range(1, workers if rank == 0 else 0):
        host = ["ip", "netns", "exec", f"host{other + 1}"]
        subprocess.Popen([*host, sys.executable, *sys.argv, f"--rank={other}"])
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", "tcp://host1:29500", rank=rank, world_size=workers)


def leave(answer: object) -> NoReturn:
    """gloo sometimes aborts as it shuts down, so rank 0 prints and goes, and tools/netlab ends the rest."""
    if dist.get_rank() != 0:
        signal.pause()
    print(json.dumps(answer), flush=True)
    os._exit(0)
