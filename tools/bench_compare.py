"""Time `trainctl compare` on 1,000 made-up runs of 200 epochs.

usage: python3 tools/bench_compare.py      (after tools/setup)
"""

import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

TRAINCTL = Path(__file__).resolve().parents[1] / "build/trainctl"
CONFIGURATIONS, SEEDS, EPOCHS = 200, 5, 200

with tempfile.TemporaryDirectory() as folder:
    tiny = "--dataset shapes --network resnet8 --num-examples 8 --batch-size 8 --num-epochs 1"
    subprocess.run(
        [TRAINCTL, "train", *tiny.split(), "--output-dir", f"{folder}/real"], check=True, capture_output=True
    )
    result = json.loads(Path(folder, "real/result.json").read_text())
    result["epochs"] = [result["epochs"][0] | {"epoch": epoch + 1} for epoch in range(EPOCHS)]
    for index in range(CONFIGURATIONS * SEEDS):
        result["config"] |= {"lr": (index // SEEDS + 1) / 1000, "seed": index % SEEDS}
        for epoch in result["epochs"]:
            epoch["val_accuracy"] = random.random()
        Path(folder, f"runs/{index}").mkdir(parents=True)
        Path(folder, f"runs/{index}/result.json").write_text(json.dumps(result, indent=2))
    for form in ("text", "json", "html"):
        start = time.perf_counter()
        command = [str(TRAINCTL), "compare", f"{folder}/runs", "--epochs", "100,150,200", "--format", form]
        subprocess.run(command, check=True, capture_output=True)
        print(f"{form}: {time.perf_counter() - start:.2f} s")
