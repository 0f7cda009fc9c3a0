"""Where the text of a function is, also when the function came from another process."""

import contextlib
import linecache
import sys
import zipimport
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_COPY = "<copy "
_CLOUDPICKLED = "<dynamic-code>"  # cloudpickle drops the file's name.
_MAGICS = ("<timed exec>", "<timed eval>", "<magic-timeit>", "<string>")
"""The file names that IPython gives to code under %time, %timeit and %prun."""
_MAX_OPTION_WORDS = 10
_OUR_PACKAGES = "kernelinterface", "kernelabstractions", "kernelcompiler"

_replaced: dict[str, str] = {}
"""By file: its text before it was last seen to change. Functions that were loaded from that live on."""


class SourceText(NamedTuple):
    """A file, a notebook cell or a part that was sent from one, and its name in `linecache`."""

    file: str
    text: str


def is_ours(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] in _OUR_PACKAGES


def is_standard(module_name: Any) -> bool:
    """Whether a module is of Python's own library. A user's may have the name of one."""
    package = str(module_name).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or sys.base_prefix
    return package in sys.stdlib_module_names and package != "__main__" and file.startswith(sys.base_prefix)


def find(module_name: str, qualname: str) -> Any:
    """What has that name in this process, or None. With no `qualname`, it is the module."""
    found = sys.modules.get(module_name)
    for name in filter(None, qualname.split(".")):
        found = getattr(found, name, None)
    return found


def is_copy(code: CodeType) -> bool:
    """Whether its function was pickled by value. Each load of such a function has globals of its own."""
    return code.co_filename.startswith((_COPY, _CLOUDPICKLED))


def texts(code: CodeType, namespace: dict[str, Any]) -> Iterator[SourceText]:
    """The texts that may hold `code`, likeliest first. A compiler must check them against the bytecode."""
    yield from _versions(code.co_filename, namespace)
    if interactive := getattr(linecache, "_getlines_from_code", None):
        yield SourceText(code.co_filename, "".join(interactive(code)))
    if (code.co_filename == "<string>" or is_copy(code)) and sys.argv[:1] == ["-c"]:
        yield SourceText("<string>", sys.orig_argv[-len(sys.argv)])
    if is_copy(code):
        if isinstance(file := namespace.get("__file__"), str):
            yield from _versions(file, {})
        yield from (cell for cell in _cells() if _may_hold(cell.text, code))
    if is_copy(code) or code.co_filename in _MAGICS:
        timed = (text for cell in _cells() for text in _timed(cell.text) if _may_hold(text, code))
        yield from (SourceText(receive(SourceText("<timed>", text)), text) for text in timed)


def _cells() -> Iterator[SourceText]:
    """A notebook's cells and the texts that were received, newest first."""
    for file, entry in reversed(linecache.cache.copy().items()):
        if len(entry) > 1 and entry[1] is None:
            yield SourceText(file, "".join(entry[2]))


def _timed(cell: str) -> Iterator[str]:
    """The code that a cell hands to magics such as `%time`. IPython keeps it only as a string in the cell."""
    import ast  # slow to import, as is re
    import re

    for arguments in re.findall(r"get_ipython\(\)\.run_(?:cell|line)_magic(\(.*\))$", cell, re.MULTILINE):
        try:
            _, line, *body = ast.literal_eval(arguments)
        except (SyntaxError, TypeError, ValueError):
            continue
        yield from (text.lstrip("\n") for text in body)
        words = line.split(" ")
        yield from (" ".join(words[options:]) for options in range(min(len(words), _MAX_OPTION_WORDS)))


def _archive(file: str, namespace: dict[str, Any]) -> zipimport.zipimporter | None:
    loader = getattr(namespace.get("__spec__"), "loader", None)
    return loader if isinstance(loader, zipimport.zipimporter) and file.startswith(loader.archive) else None


def lines(file: str, namespace: dict[str, Any]) -> list[str]:
    """The lines of a file, for a function with these globals."""
    if (archive := _archive(file, namespace)) and len(linecache.cache.get(file, ())) < 2:
        import importlib.util  # slow to import

        with contextlib.suppress(OSError, ImportError):  # The archive may hold only bytecode.
            # Its own `get_source` takes every file for plain UTF-8.
            _remember(file, importlib.util.decode_source(archive.get_data(file)))
    return linecache.getlines(file, namespace)


def _versions(file: str, namespace: dict[str, Any]) -> Iterator[SourceText]:
    known = "".join(lines(file, namespace))
    yield SourceText(file, known)
    entry = linecache.cache.get(file, ())
    if (len(entry) > 1 and entry[1] is not None) or _archive(file, namespace):  # It may have been reloaded.
        linecache.cache.pop(file, None)
    current = "".join(lines(file, namespace))
    if known and known != current:
        _replaced[file] = known
    yield SourceText(file, current)
    yield SourceText(file, _replaced.get(file, ""))


def _may_hold(text: str, code: CodeType) -> bool:
    """Whether something like the function starts on its line."""
    line = "".join(text.split("\n", code.co_firstlineno)[code.co_firstlineno - 1 : code.co_firstlineno])
    if code.co_name == "<lambda>":
        return "lambda" in line
    return ("def" in line or "@" in line) and (code.co_name in text or not text.isascii())


def _remember(file: str, text: str) -> None:
    """Make `text` that of a file which is not on disk."""
    linecache.cache.pop(file, None)  # The newest is tried first.
    linecache.cache[file] = (
        len(text),
        None,
        [f"{line}\n" for line in text.removesuffix("\n").split("\n")],
        file,
    )


def receive(source: SourceText) -> str:
    """Keep another process's text, and return its name here, which no other text has."""
    import hashlib  # slow to import

    digest = hashlib.sha256(source.text.encode(errors="surrogatepass")).hexdigest()
    original = source.file.partition(" of ")[2] if source.file.startswith(_COPY) else source.file
    file = f"{_COPY}{digest[:12]} of {original.strip('<>')}>"
    _remember(file, source.text)
    return file
