"""Hugging Face's `Trainer`, with pipelines in the place of its datasets."""

from transformers.utils.versions import require_version

# Earlier releases miscount an epoch under gradient accumulation, and resume at the wrong batch.
require_version("transformers>=4.52.1", "Run: pip install 'batchwright[huggingface]'")
