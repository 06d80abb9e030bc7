"""Check that TensorBoard's own reader finds a run's figures in the event file that --tensorboard wrote.

usage: tools/python tools/peer/check_tensorboard.py RUN_FOLDER
"""

import json
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

folder = sys.argv[1]
epochs = json.loads(Path(folder, "result.json").read_text())["epochs"]
events = EventAccumulator(folder).Reload()
for tag, key in (
    ("accuracy/val", "val_accuracy"),
    ("loss/train", "train_loss"),
    ("speed/time_s", "time_s"),
    ("lr", "lr"),
):
    for scalar, epoch in zip(events.Scalars(tag), epochs, strict=True):
        if scalar.step != epoch["epoch"] or not math.isclose(scalar.value, epoch[key], rel_tol=1e-6):
            sys.exit(f"{tag}: TensorBoard reads {scalar}, and result.json has {epoch[key]}")
print(f"TensorBoard reads {len(epochs)} epochs of {', '.join(events.Tags()['scalars'])}")
