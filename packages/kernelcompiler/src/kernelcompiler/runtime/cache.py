"""The disk cache of all compiled backends: bytes, keyed on everything that they were made from."""

import contextlib
import functools
import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import platformdirs

MAX_BYTES = 256 * 2**20

# Entries are spread over folders by the first digit of their key, and each folder is trimmed on its own.
_SHARDS = 16
_BLOCK = 4096
_OURS = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")
# The compiler's modules were read a moment before this one.
_IMPORTED = time.time() - 0.25


def fetch(parts: Iterable[object], build: Callable[[], bytes], *, packages: Iterable[str] = ()) -> bytes:
    """What `build()` returns, from the disk if it has been built from the same `parts` before.

    `parts` must hold all that the result depends on: the IR's text, the device, options, and the versions
    of drivers and libraries. Each is bytes, or has a repr that is the same in every process. The source
    of the compiler, and of the imported `packages` that are named, is part of the key too.
    A cache that is missing, damaged, full or read-only only costs time.
    """
    if (top := folder()) is None:
        return build()
    names = ("kernelcompiler", *packages)
    key = _digest([*map(_source_digest, names), *parts])
    path = os.path.join(top, key.hex()[0], key.hex())
    with contextlib.suppress(OSError):
        if (payload := _read(path, key)) is not None:
            return payload
    payload = build()
    with contextlib.suppress(OSError):
        if not any(map(_edited_since_import, names)):
            _write(path, _digest([key, payload]) + payload)
            _trim(os.path.dirname(path))
    return payload


def folder() -> str | None:
    """Where the entries are. None if that is under the home folder, and the user has none."""
    chosen = os.environ.get("KA_CACHE_DIR")
    try:
        return str(
            Path(chosen or platformdirs.user_cache_dir("kernelabstractions", appauthor=False)).expanduser()
        )
    except RuntimeError:
        return None


def _digest(parts: Iterable[object]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = b"b" + part if isinstance(part, bytes) else b"r" + repr(part).encode()
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.digest()


def _sources(package: str) -> Iterator[str]:
    for root in sys.modules[package].__path__:
        for parent, folders, files in os.walk(root):
            folders[:] = sorted(name for name in folders if name != "__pycache__")
            yield from (
                os.path.join(parent, name) for name in sorted(files) if name.endswith((".py", ".pyc"))
            )


@functools.cache
def _source_digest(package: str) -> bytes:
    contents = []
    for path in _sources(package):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            contents.append(file.read())
    # If these are not the sources that are running, or a zip file hides them, nothing may match.
    return _digest(contents) if contents and not _edited_since_import(package) else os.urandom(32)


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


def _read(path: str, key: bytes) -> bytes | None:
    with open(path, "rb", buffering=0) as file:
        if not _is_private(os.fstat(file.fileno())):
            return None
        checksum, payload = file.read(len(key)), file.read()
    if checksum != _digest([key, payload]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return payload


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
