"""Kernels from text, for places where Python keeps no source."""

import ast
import io
import linecache
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

import kernelinterface as ki

from ._kernel import Kernel, kernel


@ki.untraced
def kernel_from_source(
    text: str, name: str | None = None, namespace: Mapping[str, Any] | None = None, **options: Any
) -> Kernel:
    """Run `text` as a module, and make a kernel of its function `name`, by default its last.

    The text sees `ka`, `ki`, `np`, `math` and a copy of `namespace`. The options are those of `kernel`.
    """
    import hashlib  # slow to import

    import kernelabstractions

    text = textwrap.dedent(io.StringIO(text.removeprefix("\ufeff"), newline=None).read())
    file = f"<kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    module = ast.parse(text, file)
    linecache.cache[file] = len(text), None, io.StringIO(text).readlines(), file  # As a notebook does.
    scope = {
        "__name__": file,
        "ka": kernelabstractions,
        "ki": ki,
        "np": np,
        "math": math,
        **(namespace or {}),
    }
    exec(compile(module, file, "exec", dont_inherit=True), scope)
    defined = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
    if not defined or (name is not None and name not in scope):
        raise ValueError(f"the text defines no function{f' named {name!r}' if name else ''}")
    found = scope[name or defined[-1]]
    if isinstance(found, Kernel) and options:
        raise ValueError(f"{name or defined[-1]} is a kernel already: give its options to its decorator")
    return found if isinstance(found, Kernel) else kernel(found, **options)
