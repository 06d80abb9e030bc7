"""Run the built trainctl, with this interpreter as its python3."""

import os
import subprocess
import sys
from pathlib import Path

TRAINCTL = Path(__file__).resolve().parents[2] / "build/trainctl"


def run_trainctl(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run([TRAINCTL, *arguments], env=environment, capture_output=True, text=True)


def trainctl(*arguments: str | Path) -> str:
    """Returns the standard output, and exits if the command fails."""
    done = run_trainctl(*arguments)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout
