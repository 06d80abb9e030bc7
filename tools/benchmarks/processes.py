"""Run the programs that are being compared."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Without these, page faults halve PyTorch's speed. With them it keeps freed memory, so they are off when
# memory is measured.
FAST_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def run(command: list[str], environment: dict[str, str]) -> tuple[str, float]:
    """The command's output and its peak resident megabytes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        err.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(command)} failed:\n{err.read()}")
        return out.read(), usage.ru_maxrss * 1024 / 1e6


@contextmanager
def answering(command: list[str], environment: dict[str, str]) -> Iterator[Callable[[], str]]:
    """Starts a program that prints one line for each line that it reads, and gives a way to ask it."""
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as err,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=err, text=True, env=os.environ | environment
        ) as process,
    ):

        def ask() -> str:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            if answer := process.stdout.readline():
                return answer
            err.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{err.read()}")

        yield ask
