"""Loads weights that a user trained."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from harness.errors import InputError


def load_checkpoint(module: nn.Module, path: Path) -> None:
    """From a .safetensors file, or from `torch.save(module.state_dict(), path)`. No file can run code."""
    weights, own = _read(path), module.state_dict()
    faults = [f"it lacks {name}" for name in own if name not in weights]
    for name, tensor in weights.items():
        if name not in own:
            faults.append(f"the model has no {name}")
        elif not is_lazy(own[name]) and tensor.shape != own[name].shape:
            faults.append(f"its {name} is {list(tensor.shape)}, and the model's is {list(own[name].shape)}")
    if faults:
        more = f" (and {len(faults) - 1} more)" if faults[1:] else ""
        raise InputError(f"checkpoint {path} does not fit this model and graph: {faults[0]}{more}")
    module.load_state_dict(weights)


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"checkpoint {path} is not a file")
    try:
        weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # the unpickler can raise nearly anything on damaged bytes
        raise InputError(
            f"checkpoint {path} is damaged, or holds more than tensors ({type(error).__name__}): "
            "save the model's state_dict()"
        ) from error
    if not isinstance(weights, dict) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise InputError(f"checkpoint {path} is not a table of named tensors: save the model's state_dict() alone")
    return weights
