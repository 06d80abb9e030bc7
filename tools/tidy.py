"""Run clang-tidy on every source of a build, a folder at a time.

Most of clang-tidy's time goes into library headers, so the files of a folder are joined and read them once.
Joined files may clash in their private names, so a file is only ever failed when it is checked alone.
"""

import json
import os
import re
import subprocess
import sys
from bisect import bisect_right
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from shlex import split
from tempfile import NamedTemporaryFile

CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"


@dataclass(frozen=True)
class Batch:
    flags: tuple[str, ...]
    files: list[Path]


def batches_of(build: Path) -> list[Batch]:
    """Each file once. clang-tidy does not know nvcc's flags, so kernels come as the simulator has them."""
    commands: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = split(entry["command"])
        if Path(compiler).name != "nvcc":
            commands.setdefault(Path(entry["file"]), words)
    alike: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    for file, words in commands.items():
        alike[file.parent, tuple(words[: words.index("-o")])].append(file)
    return [Batch(flags, files) for (_, flags), files in alike.items()]


def complaints(file: Path, flags: tuple[str, ...]) -> str:
    """Is empty for a clean file."""
    command = [
        "clang-tidy",
        "--quiet",
        f"--config-file={CONFIG}",
        str(file),
        "--",
        "-xc++",
        "-ferror-limit=0",
    ]
    run = subprocess.run([*command, *flags], capture_output=True, text=True)
    return f"{run.stdout}{run.stderr}{file}: failed\n" if run.returncode else ""


def suspects_in(batch: Batch) -> list[Path]:
    texts = [file.read_bytes() + b"\n" for file in batch.files]
    with NamedTemporaryFile(suffix=".cpp") as joined:
        Path(joined.name).write_bytes(b"".join(texts))
        output = complaints(Path(joined.name), batch.flags)
    if not output:
        return []
    ends = list(accumulate(text.count(b"\n") for text in texts))
    lines = re.findall(rf"^{re.escape(joined.name)}:(\d+):\d+: error:", output, re.MULTILINE)
    # A fault in a header, or a crash, names none of them.
    return sorted({batch.files[bisect_right(ends, int(line) - 1)] for line in lines}) or batch.files


def check(batch: Batch) -> str:
    rest, output = batch.files, ""
    while rest:
        suspects = suspects_in(Batch(batch.flags, rest)) if len(rest) > 1 else rest
        if not suspects:
            break
        output += "".join(complaints(file, batch.flags) for file in suspects)
        rest = [file for file in rest if file not in suspects]
    return output


def main() -> int:
    largest_first = sorted(batches_of(Path(sys.argv[1])), key=lambda batch: -len(batch.files))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        output = "".join(pool.map(check, largest_first))
    print(output, end="")
    return 1 if output else 0


if __name__ == "__main__":
    sys.exit(main())
