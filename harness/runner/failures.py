"""Says why a cell has no score."""

import sys
from pathlib import Path
from traceback import TracebackException

import torch

from harness.errors import IllegalFlipsError, NotApplicableError
from harness.runner.cells import Cell
from harness.runner.manifest import specs_of


def describe_failure(error: BaseException, cell: Cell) -> tuple[str, str]:
    """The cell's status and, if the error came through one of its plugins, the traceback from there on."""
    message = " ".join(str(error).split())
    if isinstance(error, NotApplicableError):
        return f"n/a: {message}", ""
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in message:
        return "failed: out of memory", ""
    if isinstance(error, IllegalFlipsError):
        return f"failed: illegal flips: {message}", ""
    modules = [sys.modules.get(spec.plugin.__module__) for spec in specs_of(cell).values()]
    files, trace = {getattr(module, "__file__", None) for module in modules}, TracebackException.from_exception(error)
    inside = [index for index, frame in enumerate(trace.stack) if frame.filename in files]
    frame = trace.stack[inside[-1] if inside else -1]
    status = f"failed: {type(error).__name__}: {message} ({Path(frame.filename).name}, line {frame.lineno})"
    if not inside:
        return status, ""
    del trace.stack[: inside[0]]
    return status, "".join(trace.format())
