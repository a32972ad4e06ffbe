"""Labelled contact sheets of a batch, an episode, or one sample on its way through the stages."""

from batchwright.pipelines.preview.sheets import notebook_picture, picture, stage_by_stage

__all__ = ["notebook_picture", "picture", "stage_by_stage"]
