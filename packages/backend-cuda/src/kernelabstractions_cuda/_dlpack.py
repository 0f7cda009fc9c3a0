"""DLPack's capsules for arrays on a GPU."""

from typing import Any

from kernelcompiler.runtime import dlpack
from kernelcompiler.runtime.adoption import View

CUDA, CUDA_MANAGED = 2, 13


def read(foreign: Any, stream: int) -> tuple[View, object]:
    """With what keeps its memory alive. Old producers cannot say whether it is writeable."""
    return dlpack.read(foreign, is_writeable=True, stream=stream)


def write(view: View, owner: object, device: int, max_version: Any) -> Any:
    return dlpack.write(view, owner, (CUDA, device), max_version)
