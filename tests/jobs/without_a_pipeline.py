"""Run Lightning on a plain loader, and print what that has imported for Batchwright's sake."""

import sys

import lightning
from lightning.pytorch.demos.boring_classes import BoringModel

before = set(sys.modules)
off = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)
lightning.Trainer(accelerator="cpu", fast_dev_run=True, **off).fit(BoringModel())
ours = {"batchwright", "numba", "pydantic", "pluggy", "ruamel", "simplejpeg"}
print(*sorted(name for name in set(sys.modules) - before if name.split(".")[0] in ours))
