"""Keep the caller's torch modes, such as autocast or a default device, away from a pipeline."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import get_default_dtype, is_autocast_enabled, is_grad_enabled, is_inference_mode_enabled
from torch._C import _len_torch_dispatch_stack
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils._python_dispatch import _disable_current_modes


def without_torch_modes[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Make a function run under torch's defaults. For a generator, wrap each `next` instead."""

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        if has_torch_function_unary(None):
            # A function mode, such as a default device, steps aside for the call that it is handed.
            return handle_torch_function(wrapper, (), *args, **kwargs)
        if (
            is_grad_enabled()
            and not (is_inference_mode_enabled() or is_autocast_enabled())
            and not is_autocast_enabled("cpu")
            and get_default_dtype() is torch.float32
            and not _len_torch_dispatch_stack()
        ):
            return function(*args, **kwargs)
        return _under_defaults(function, args, kwargs)

    return wrapper


def threads_have_default_modes() -> bool:
    """A new thread starts without modes, but the default dtype belongs to the whole process."""
    return get_default_dtype() is torch.float32


def _under_defaults(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    casting = [device for device in ("cpu", "cuda") if is_autocast_enabled(device)]
    dtype = get_default_dtype()
    # From another thread, this would change the dtype under the trainer's feet.
    swaps = dtype is not torch.float32 and threading.current_thread() is threading.main_thread()
    try:
        for device in casting:
            torch.set_autocast_enabled(device, False)
        if swaps:
            torch.set_default_dtype(torch.float32)
        # Leaving inference mode also switches gradients on.
        with torch.inference_mode(False), _disable_current_modes():
            return function(*args, **kwargs)
    finally:
        for device in casting:
            torch.set_autocast_enabled(device, True)
        if swaps:
            torch.set_default_dtype(dtype)
