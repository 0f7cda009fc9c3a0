"""Stands in for a new process by loading its modules anew, for a new backend."""

import linecache
import sys
import textwrap
import time
import types

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import with_passes
from kernelcompiler import front
from kernelcompiler.runtime import cache

HEAD = """\
import abc, collections, ctypes, dataclasses, enum, functools, math, operator, typing
import numpy as np
import kernelabstractions as ka, kernelinterface as ki
"""
POINT = "@dataclasses.dataclass{}\nclass P:\n    x: int\n    y: int = {}\n"


class Processes:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.translations = folder, monkeypatch, 0
        monkeypatch.setenv("KA_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setattr(cache, "_IMPORTED", time.time() + 3600)
        for name in ("translate", "result_of"):
            monkeypatch.setattr(front, name, self._counted(getattr(front, name)))

    def _counted(self, function):
        def counted(*args):
            self.translations += 1
            return function(*args)

        return counted

    def load(self, text, name="program"):
        path, module = self.folder / f"{name}.py", types.ModuleType(name)
        path.write_text(HEAD + textwrap.dedent(text))
        linecache.checkcache(str(path)), linecache.cache.pop(str(path), None)
        module.__file__, self.translations = str(path), 0
        with pytest.MonkeyPatch.context() as patch:  # Dataclasses look for it there.
            patch.setitem(sys.modules, name, module)
            exec(compile(path.read_text(), str(path), "exec", dont_inherit=True), vars(module))
        return module

    def run(self, library, expression, backend=None):
        """What a kernel makes of an expression over another module, `lib`, and whether it was a hit."""
        helper = self.load(library, "lib")
        program = self.load(f"@ka.kernel\ndef k(out):\n    out[ka.index()] = {expression}")
        program.lib, backend = helper, backend or with_passes()
        out = ka.zeros(backend, 1, np.float64)
        try:
            program.k(backend)(out, ndrange=1)
            return float(ka.to_numpy(out)[0]), not self.translations
        except (ki.CompileError, IndexError) as error:
            return str(error), not self.translations

    def entries(self):
        return sorted(self.folder.glob("cache/*/*"))
