"""The callback that Lightning adds to every `Trainer`, through an entry point.

Every Lightning job imports this file, so it imports the rest only in a job that has a pipeline.
"""

import sys
from functools import partial
from importlib import import_module
from typing import Any


def callback(package: str = "lightning.pytorch") -> Any:
    """Lightning is published under two names, and each accepts only its own `Callback`."""

    class PipelineProgress(import_module(package).Callback):  # type: ignore[misc]
        def on_train_start(self, trainer: Any, pl_module: Any) -> None:
            if adapter := _adapter():
                adapter.start_training(trainer)

        def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
            if adapter := _adapter():
                adapter.start_epoch(trainer)

        def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
            if adapter := _adapter():
                adapter.start_evaluation(trainer, trainer.val_dataloaders)

        def on_test_start(self, trainer: Any, pl_module: Any) -> None:
            if adapter := _adapter():
                adapter.start_evaluation(trainer, trainer.test_dataloaders)

        def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
            if adapter := _adapter():
                adapter.start_evaluation(trainer, trainer.predict_dataloaders)

        def __reduce__(self) -> tuple[Any, ...]:
            return callback, (package,)

    return PipelineProgress()


callback_for_pytorch_lightning = partial(callback, "pytorch_lightning")


def _adapter() -> Any:
    if "batchwright.pipelines.pipeline" not in sys.modules:
        return None
    from batchwright.pipelines.adapters.trainers import lightning

    return lightning
