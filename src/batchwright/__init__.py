"""Checked, reproducible and fast PyTorch data pipelines from a YAML or JSON spec."""

import lazy_loader

__version__ = "0.3.0"

# Lightning imports this package in every job, so each public name is imported at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
