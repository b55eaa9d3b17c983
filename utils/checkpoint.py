"""Saves and restores a run's state. A file is replaced in one step, and loading it runs no pickled code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from .folder import replacing
from .options import UsageError


def state_of(part: Any) -> Any:
    """A part is a module, an optimiser, an object whose `saved` names its parts, or tensors and numbers in lists."""
    if hasattr(part, "state_dict"):
        return part.state_dict()
    if hasattr(part, "saved"):
        return {name: state_of(getattr(part, name)) for name in part.saved}
    return part


def restore(part: Any, state: Any) -> Any:
    """`part`, as it was when `state_of` gave `state`."""
    if hasattr(part, "state_dict"):
        part.load_state_dict(state)
    elif hasattr(part, "saved"):
        for name in part.saved:
            setattr(part, name, restore(getattr(part, name), state[name]))
    else:
        return state
    return part


def save(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # after a failed write, PyTorch fails again on closing, which hides the cause
            raise error.__context__ or error from None


def load(path: Path, device: torch.device) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch writes checksums, but does not check them
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        state = torch.load(path, map_location=device, weights_only=True)
        if not isinstance(state, dict):
            raise pickle.UnpicklingError
    except torch.OutOfMemoryError:
        raise UsageError(f"{path} does not fit in the GPU's memory. Leave out --cuda.") from None
    except zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError:
        raise UsageError(
            f"{path} is damaged, and has been left as it is. Restore it from a copy, or start anew in another folder."
        ) from None
    return state
