"""What the components that wrap torchvision and Albumentations share."""

import inspect
from importlib import import_module
from typing import Any

import batchwright as bw


def find_class(module_name: str, name: str, *base_names: str) -> Any:
    """Look up a public class of some families, so that a spec can reach nothing else."""
    library = module_name.partition(".")[0]
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise bw.SpecError(
            f"this needs {library} ({error}). Install batchwright[{library}]."
        ) from error
    bases = tuple(getattr(module, it) for it in base_names)
    family = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, bases) and value not in bases
    }
    if name not in family:
        raise bw.SpecError(f"{module_name} has no {name!r}. {bw.suggest(name, family)}")
    return family[name]
