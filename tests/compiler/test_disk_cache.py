import linecache
import os
import stat
import subprocess
import sys
import time
import types

import pytest

from kernelcompiler.runtime import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_IMPORTED", time.time() + 3600)
    return tmp_path / "cache"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The one source file of an imported package called `plugin`."""
    source = tmp_path / "plugin" / "writer.py"
    source.parent.mkdir()
    source.write_text("A = 1")
    monkeypatch.setitem(sys.modules, "plugin", type("Plugin", (), {"__path__": [str(source.parent)]}))
    yield source
    cache._source_digest.cache_clear()


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def fetch(parts, payload, **options):
    return cache.fetch(parts, lambda: payload, **options)


def test_an_entry_is_built_once(folder):
    assert fetch(["k"], b"first") == b"first"
    assert fetch(["k"], b"second") == b"first"


def test_every_part_and_its_boundaries_count(folder):
    keys = [["ab", "c"], ["a", "bc"], ["abc"], [b"abc"], [1], ["1"], [True], [b"1"], []]
    for _ in range(2):
        assert [fetch(key, bytes([k])) for k, key in enumerate(keys)] == [
            bytes([k]) for k in range(len(keys))
        ]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:10], lambda data: data[:-1], lambda data: data[:-1] + b"?"],
    ids=["empty", "no checksum", "truncated", "changed"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    fetch(["k"], b"first")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch(["k"], b"second") == b"second"
    assert fetch(["k"], b"third") == b"second"


def test_an_entry_under_another_name_is_a_miss(folder):
    fetch(["a"], b"a"), fetch(["b"], b"b")
    first, second = entries(folder)
    first_data, second_data = first.read_bytes(), second.read_bytes()
    first.write_bytes(second_data), second.write_bytes(first_data)
    assert (fetch(["a"], b"new a"), fetch(["b"], b"new b")) == (b"new a", b"new b")


def test_an_unreadable_entry_is_a_miss(folder):
    fetch(["k"], b"first")
    (entry,) = entries(folder)
    entry.unlink(), entry.mkdir()
    assert fetch(["k"], b"second") == b"second"
    assert not entries(folder)


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file")
    assert (fetch(["k"], b"first"), fetch(["k"], b"second")) == (b"first", b"second")


def test_a_read_only_folder_is_still_read(folder, monkeypatch):
    fetch(["old"], b"old")

    def refuse(*args, **options):  # Permissions alone would not stop root.
        raise PermissionError

    for name in ("open", "utime", "mkdir", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    results = fetch(["old"], b"other"), fetch(["new"], b"first"), fetch(["new"], b"second")
    monkeypatch.undo()
    assert results == (b"old", b"first", b"second")


def test_a_failed_build_raises_and_leaves_nothing(folder):
    with pytest.raises(FileNotFoundError):
        cache.fetch(["k"], lambda: (folder / "missing").read_bytes())
    assert not entries(folder)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_entries_are_private_and_others_are_not_trusted(folder):
    fetch(["k"], b"first")
    (entry,) = entries(folder)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry.parent, entry)] == [
        0o700,
        0o700,
        0o600,
    ]
    entry.chmod(0o666)
    assert fetch(["k"], b"second") == b"second"


def test_the_size_is_bounded_and_entries_in_use_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 16 * 3 * 4096)
    fetch(["used"], b"used")
    (used,) = entries(folder)
    foreign = used.with_name("notes.txt")
    foreign.write_text("not the cache's")
    for k in range(150):
        fetch([k], bytes(3000))
        os.utime(used, (time.time() + 60,) * 2)
    assert len(entries(folder)) <= 16 * 3 + 1
    assert fetch(["used"], b"again") == b"used"
    assert foreign.exists()


def test_a_hit_counts_as_a_use(folder):
    fetch(["k"], b"first")
    (entry,) = entries(folder)
    os.utime(entry, (1, 1))
    fetch(["k"], b"second")
    assert entry.stat().st_mtime > 1


def test_the_source_of_a_package_is_part_of_the_key(folder, package):
    assert fetch(["k"], b"first", packages=["plugin"]) == b"first"
    before = package.stat()
    package.write_text("A = 2")
    os.utime(package, ns=(before.st_atime_ns, before.st_mtime_ns))
    cache._source_digest.cache_clear()
    assert fetch(["k"], b"second", packages=["plugin"]) == b"second"


def test_code_that_was_edited_after_its_import_neither_reads_nor_stores(folder, package, monkeypatch):
    fetch(["k"], b"by the new code", packages=["plugin"])
    monkeypatch.setattr(cache, "_IMPORTED", time.time() - 60)
    cache._source_digest.cache_clear()
    assert fetch(["k"], b"by the old code", packages=["plugin"]) == b"by the old code"
    assert len(entries(folder)) == 1


def test_the_default_folder_is_the_users_own(monkeypatch):
    monkeypatch.delenv("KA_CACHE_DIR")
    assert "kernelabstractions" in cache.folder()
    assert os.path.isabs(cache.folder())


@pytest.mark.parametrize("chosen", ["", "~/cache"])
def test_a_user_with_no_home_folder_goes_without_a_cache(monkeypatch, tmp_path, chosen):
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", {}.__getitem__)
    monkeypatch.setenv("KA_CACHE_DIR", chosen)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    assert [fetch(["k"], payload) for payload in (b"first", b"second")] == [b"first", b"second"]
    assert not os.listdir()


FILL = """
import sys
from kernelcompiler.runtime import cache
cache._edited_since_import = lambda package: False
cache.MAX_BYTES = 16 * 120_000
print(flush=True), sys.stdin.read()
for k in [*range(60)] * 3:
    assert cache.fetch([k], lambda: bytes([k]) * 50_000) == bytes([k]) * 50_000
"""


def test_several_processes_fill_and_trim_one_cache(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [subprocess.Popen([sys.executable, "-c", FILL], **pipes) for _ in range(3)]
    for child in children:
        child.stdout.readline(), child.stdout.close()
    for child in children:
        child.stdin.close()
    assert [child.wait(120) for child in children] == [0, 0, 0]
    assert {len(entry.name) for entry in entries(folder)} == {64}


@pytest.mark.parametrize("reading", ["import", "text"])
def test_nothing_is_stored_once_an_edited_file_is_read(folder, package, monkeypatch, reading):
    fetch(["first"], b"first", packages=["plugin"])
    edited = cache._edited_since_import
    monkeypatch.setattr(cache, "_edited_since_import", lambda name: name == "plugin" or edited(name))
    fetch(["second"], b"still by the old code", packages=["plugin"])
    assert len(entries(folder)) == 2
    if reading == "import":
        monkeypatch.setitem(sys.modules, "plugin.writer", types.ModuleType("plugin.writer"))
    else:
        linecache.getlines(str(package))
    fetch(["third"], b"by old and new code", packages=["plugin"])
    assert len(entries(folder)) == 2
