"""Checks the derivatives of fuzz_derivative_programs.py's cases against each other and finite differences."""

import ast
import contextlib
import linecache
import re
import traceback
import warnings
import zlib
from unittest import mock

from fuzz_compare import FailsAlike, Finding, _kind_of, open_backend
from fuzz_derivative_programs import ends
from fuzz_derivative_scripts import Script
from fuzz_shrink import shrink

import kernelabstractions as ka
from kernelcompiler.passes.programs import sizes
from kernelcompiler.runtime.stored import Lookup

_NEEDS = {"identity": ("forward", "reverse"), "jvp_of_grad": ("reverse",), "grad_of_grad": ("reverse",)}
_NEEDS |= {"memory": ("reverse",), "repeat": ("reverse",)}


def compare(text, backends, notes=None, only=None):
    """The first finding, or None. `notes` gains what was checked, skipped and refused."""
    notes = [] if notes is None else notes
    for name in backends:
        backend = open_backend(name)
        if re.search(r"\bki\.", text) and not backend.capabilities.sub_group_size:
            notes.append(f"{name}: skipped, no sub-groups")
            continue
        made = Script(text, "BACKEND", backend.capabilities.compiled)
        checks = made.checks if only is None else list(dict.fromkeys(["plain", only]))
        with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
            if made.is_lowered:
                stack.enter_context(mock.patch.object(sizes, "_HEAVY", 16))
                stack.enter_context(mock.patch.object(Lookup, "_root", return_value=None))
            outcomes = []
            found = _first_failure(made.text(checks, is_run=False), checks, backend, outcomes)
        notes += [f"{name}: {outcome}" for outcome in [f"sort {made.case['sort']}", *outcomes]]
        if found:
            return Finding(name, *found)
    return None


def _first_failure(source, checks, backend, outcomes):
    file = f"<derivatives {zlib.crc32(source.encode())}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names, refused = {"__name__": file, "BACKEND": backend}, set()
    exec(compile(source, file, "exec"), names)
    for check in checks:
        mode = check.removesuffix("_values")
        if refused.intersection(_NEEDS.get(mode, (mode,))):
            continue
        try:
            names[f"check_{check}"]()
            outcomes.append(f"{check} passed")
        except names.get("Skipped", ()) as reason:
            outcomes.append(f"{check} skipped, {reason}")
        except Exception as error:
            with contextlib.suppress(Exception):  # Or the next case would raise what is pending.
                ka.synchronize(backend)
            if isinstance(error, ka.CompileError):
                outcomes.append(f"refused, {mode}: {_summary(error)}")
                refused.add(mode)
                if mode == "plain":
                    break
            elif traceback.extract_tb(error.__traceback__)[-1].name == "agree":
                return f"{check}: wrong values", str(error)
            else:
                return f"{check}: {_kind_of(error)}", "".join(traceback.format_exception(error, limit=-6))
    return None


def _summary(error):
    return re.sub(r"(?<![\d.])(?<!float)(?<!int)\d+", "N", str(error).partition("\n")[0])[:160]


def script(text, backend, finding=None):
    """A standalone script: of the finding's check on its backend, or else of every check on `backend`."""
    name = finding.backend if finding else backend
    if re.fullmatch(r"debug|cpu|cuda|opencl|oneapi", name):
        opened = f"ka.backend({name!r})"
    else:
        opened = f"__import__('fuzz_compare').open_backend({name!r})  # Needs PYTHONPATH=tests/fuzz."
    made = Script(text, opened, open_backend(name).capabilities.compiled)
    return made.text([_check_of(finding)] if finding else made.checks)


def _check_of(finding):
    return finding.kind.partition(":")[0]


def smallest(text, finding, attempts):
    """A small case that fails alike, and its finding."""

    def compare_if_valid(text, backends):
        # Shrinking can make endless loops, and races, which the debug backend finds.
        if not ends(text) or (
            "@ka.kernel" in text and check != "plain" and compare(text, ["debug"], only="plain")
        ):
            return None
        return compare(text, backends, only=check)

    check = _check_of(finding)
    fails = FailsAlike(finding, [finding.backend], compare_if_valid)
    if attempts:
        text = _with_less_data(shrink(_with_less_data(text, fails), fails, attempts), fails)
    return text, fails.finding


def _with_less_data(text, fails):
    def attempt(**changes):
        nonlocal text
        tree = ast.parse(text)
        *_, function, settings = tree.body
        case = ast.literal_eval(settings.value) | changes
        used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)} | {*case["varied"]}
        function.args.args = [argument for argument in function.args.args if argument.arg in used]
        settings.value = ast.parse(repr(case), mode="eval").body
        if (candidate := ast.unparse(tree) + "\n") != text and fails(candidate):
            text = candidate
            return True
        return False

    case = ast.literal_eval(ast.parse(text).body[-1].value)
    any(attempt(varied=[name]) for name in case["varied"])
    for key, values in {"n": (3, 5, 66), "m": (2,), "items": (1,), "trips": (1, 2)}.items():
        any(attempt(**{key: value}) for value in values if value < case.get(key, 0))
    return text
