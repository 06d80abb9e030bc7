"""Check that TensorBoard's own reader finds a run's figures in the event file that --tensorboard wrote.

usage: tools/python tools/peer/check_tensorboard.py RUN_FOLDER
"""

import itertools
import json
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

folder = sys.argv[1]
epochs = json.loads(Path(folder, "result.json").read_text())["epochs"]
steps = list(itertools.accumulate(epoch["steps"] for epoch in epochs))
events = EventAccumulator(folder).Reload()
for tag, key in (
    ("accuracy/val", "val_accuracy"),
    ("loss/train", "train_loss"),
    ("speed/time_s", "time_s"),
    ("lr", "lr"),
    ("epoch", "epoch"),
):
    for scalar, epoch, step in zip(events.Scalars(tag), epochs, steps, strict=True):
        if scalar.step != step or not math.isclose(scalar.value, epoch[key], rel_tol=1e-6):
            sys.exit(f"{tag}: TensorBoard reads {scalar}, and result.json has {epoch[key]}")
print(f"TensorBoard reads {len(epochs)} epochs of {', '.join(events.Tags()['scalars'])}")
