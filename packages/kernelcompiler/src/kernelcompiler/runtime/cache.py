"""The disk cache: bytes, keyed on all that they were made from. `stored` keeps whole versions in it."""

import contextlib
import functools
import hashlib
import linecache
import operator
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

import kernelinterface as ki

MAX_BYTES = 256 * 2**20

# Entries are spread over folders by the first digit of their key, and each folder is trimmed on its own.
_SHARDS = 16
_BLOCK = 4096
_CODE = ".py", ".pyc"
_OURS = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")
# Every package imports the interface first, whose own modules were read a moment before it noted the time.
_IMPORTED = ki.__imported_at__ - 0.05
_checked_readings: dict[str, list[object]] = {}


def fetch(parts: Iterable[object], build: Callable[[], bytes], *, packages: Iterable[str] = ()) -> bytes:
    """What `build()` returns, from the disk if it has been built from the same `parts` before.

    `parts` must hold all that the result depends on: the IR's text, the device, options, and the versions
    of drivers and libraries. Each is bytes, or has a repr that is the same in every process. The source
    of the compiler, and of the imported `packages` that are named, is part of the key too.
    A cache that is missing, damaged, full or read-only only costs time.
    """
    packages = ("kernelcompiler", *packages)
    if (key := key_of(parts, packages)) is None:
        return build()
    if (payload := read(key)) is None:
        write(key, payload := build(), packages)
    return payload


def key_of(parts: Iterable[object], packages: Iterable[str]) -> bytes | None:
    """None if the running code of a package, or of a lone module, cannot be told from its files."""
    sources = [*map(_source_digest, packages)]
    return None if None in sources else digest([*sources, *parts])


def read(key: bytes) -> bytes | None:
    with contextlib.suppress(OSError), open(path := _path(key), "rb", buffering=0) as file:
        if _is_private(os.fstat(file.fileno())):
            checksum, payload = file.read(len(key)), file.read()
            if checksum == digest([key, payload]):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return payload
    return None


def write(key: bytes, payload: bytes, packages: Iterable[str]) -> None:
    with contextlib.suppress(OSError):
        if all(map(_runs_its_sources, packages)):
            _write(path := _path(key), digest([key, payload]) + payload)
            _trim(os.path.dirname(path))


def folder() -> str | None:
    """Where the entries are. None if that is under the home folder, and the user has none."""
    chosen = os.environ.get("KA_CACHE_DIR")
    try:
        return str(
            Path(chosen or platformdirs.user_cache_dir("kernelabstractions", appauthor=False)).expanduser()
        )
    except RuntimeError:
        return None


def _path(key: bytes) -> str:
    if (top := folder()) is None:
        raise FileNotFoundError
    return os.path.join(top, key.hex()[0], key.hex())


def digest(parts: Iterable[object]) -> bytes:
    result = hashlib.sha256()
    for part in parts:
        data = b"b" + part if isinstance(part, bytes) else b"r" + repr(part).encode()
        result.update(len(data).to_bytes(8, "little") + data)
    return result.digest()


def _sources(package: str) -> list[str]:
    module = sys.modules.get(package)
    roots = getattr(module, "__path__", None)
    return [getattr(module, "__file__", None) or ""] if roots is None else _files_under(*roots)


@functools.cache
def _files_under(*roots: str) -> list[str]:
    found: list[str] = []
    for root in roots:
        for parent, folders, files in os.walk(root):
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            found += (parent + os.sep + name for name in sorted(files) if name.endswith(_CODE))
    return found


@functools.cache
def _source_digest(package: str) -> bytes | None:
    contents = []
    for path in _sources(package):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            contents.append(file.read())
    # These may not be the sources that are running, or a zip file may hide them.
    return digest(contents) if contents and not _edited_since_import(package) else None


def _runs_its_sources(package: str) -> bool:
    """An edit matters only once the file is read, so the disk is asked only after some file has been."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith(package)]
    readings = [getattr(module, "__spec__", None) for module in modules]
    readings += map(linecache.cache.get, _sources(package))
    earlier = _checked_readings.get(package, ())
    if len(earlier) != len(readings) or not all(map(operator.is_, earlier, readings)):
        if _edited_since_import(package):
            return False
        _checked_readings[package] = readings
    return True


def _edited_since_import(package: str) -> bool:
    """Whether the code that is running may differ from the source on the disk."""
    try:
        statuses = list(map(os.stat, _sources(package)))
    except OSError:
        return True
    now = time.time()
    return any(
        _IMPORTED < status.st_mtime <= now or _IMPORTED < status.st_ctime <= now for status in statuses
    )


def _is_private(status: os.stat_result) -> bool:
    """Entries are machine code, so one that another user could have written is not trusted."""
    return sys.platform == "win32" or (status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022)


def _write(path: str, data: bytes) -> None:
    shard = os.path.dirname(path)
    for name in (os.path.dirname(shard), shard):
        os.makedirs(name, 0o700, exist_ok=True)
    temporary = f"{path}.{os.urandom(8).hex()}"
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def _trim(shard: str) -> None:
    """Remove the entries that were used longest ago, until the shard is within its share."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(shard)):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(os.path.join(shard, name))
            entries.append((status.st_mtime_ns, -(-status.st_size // _BLOCK) * _BLOCK, name))
    room = MAX_BYTES // _SHARDS
    for _, size, name in sorted(entries, reverse=True):
        if size <= room:
            room -= size
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(shard, name))
