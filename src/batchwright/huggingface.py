"""Hugging Face's `Trainer`, with pipelines in the place of its datasets."""

from batchwright.pipelines.adapters.trainers.huggingface.trainer import PipelineTrainer

__all__ = ["PipelineTrainer"]
