"""The command line."""

import argparse
import atexit
import builtins
import contextlib
import importlib.machinery
import io
import os
import pkgutil
import runpy
import sys
from types import ModuleType, TracebackType

from kernelinterface import versioninfo

from ._profile import Profile


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m kernelabstractions", description="With no command, report the backends."
    )
    command = parser.add_subparsers(dest="command").add_parser(
        "profile",
        help="run a script, and show where its kernels' time goes",
        usage="%(prog)s [-h] [-o TRACE] [--exact] (script | -m module) [args ...]",
        allow_abbrev=False,
    )
    command.add_argument("-o", "--output", metavar="TRACE", help="save a timeline for Perfetto")
    command.add_argument("--exact", action="store_true", help="time every launch, and not a sample")
    command.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    command.add_argument("script", nargs="?", help="all that follows it is its own")
    own, rest = _split(sys.argv[1:])
    options = parser.parse_args(own)
    if options.command is None:
        return versioninfo()
    if options.script is None:
        command.error("name a script, or a module after -m")
    output = options.output and os.path.abspath(options.output)
    if not (options.is_module or os.path.exists(options.script)):
        command.error(f"there is no file {options.script!r}")
    if output and (os.path.isdir(output) or not os.access(os.path.dirname(output), os.W_OK)):
        command.error(f"cannot write the trace to {options.output!r}")
    sys.argv = ["-m" if options.is_module else options.script, *rest]
    profile = Profile(options.exact)
    # At exit, so that it covers the script's other threads and its own exit handlers.
    atexit.register(_report, profile.__enter__(), output, os.getpid())
    try:
        _run(options.script, options.is_module)
    except Exception as error:
        traceback = _from_the_script(error.__traceback__)
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, traceback
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(1)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Ours end with the script's name. argparse would take some of the rest for its own, or drop a "--"."""
    for position, (before, word) in enumerate(zip(words, words[1:]), 2):
        if not word.startswith("-") and before not in ("-o", "--output"):
            return words[:position], words[position:]
    return words, []


def _run(target: str, is_module: bool) -> None:
    """As the interpreter does. runpy's public functions put `__main__` and `sys.argv` back too soon."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if is_module:
        return run_as_main(target)
    path, current = os.path.abspath(target), slice(0 if sys.flags.safe_path else 1)
    if pkgutil.get_importer(path):  # A folder or a zip file.
        sys.path[current] = [path]
        return run_as_main("__main__", alter_argv=False)
    sys.path[current] = [] if sys.flags.safe_path else [os.path.dirname(os.path.realpath(path))]
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    with io.open_code(path) as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))


def _from_the_script(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    return traceback


def _report(profile: Profile, output: str | None, process: int) -> None:
    if os.getpid() != process:
        return
    profile.__exit__(getattr(sys, "last_type", None))
    with contextlib.suppress(OSError, ValueError):  # The script may have closed it.
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError):
        print(profile, file=sys.__stdout__, flush=True)
    if output:
        profile.save(output)
