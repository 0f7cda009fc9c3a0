"""The builtin functions that Python calls. The `self` of each is a tuple that holds a `Context`."""

from . import system
from .language import WORD, Record, Words, stack
from .match import ROOTS, Launcher, launch_first_fit
from .objects import TUPLE_ITEMS, Object, Tuple

MOST_NAMES = 4


class Context(Record):
    """Python objects."""

    fallback: int  # These three are a `kernelinterface.shortcuts.KnownCalls`.
    names: Tuple
    entries: Tuple
    function: int
    current: int  # A list of one tuple, which starts with the address of a `Launcher` and keeps that alive.
    default: int  # None
    int_type: int
    range_type: int
    tuple_type: int


def run(self: int, args: Words, count: int) -> int:
    """`Launcher.run`, as METH_FASTCALL."""
    context = Context(self + TUPLE_ITEMS)
    result = _launch(context, args) if count == ROOTS else 0
    if result or system.PyErr_Occurred():
        return result
    return system.PyObject_Vectorcall(context.fallback, args, count, 0)


def lookup_shortcut(self: int, args: Tuple, keywords: int) -> int:
    """Like the next, METH_VARARGS with METH_KEYWORDS: an object's `__call__` is given a tuple and a dict."""
    context = Context(self + TUPLE_ITEMS)
    outcome = _outcome(context, Words(args + TUPLE_ITEMS), args.length, keywords)
    if not outcome:
        return system.PyObject_Call(context.fallback, args, keywords)
    system.Py_IncRef(outcome)
    return outcome


def launch_shortcut(self: int, args: Tuple, keywords: int) -> int:
    context = Context(self + TUPLE_ITEMS)
    roots = Words(stack(ROOTS * WORD))
    roots[0] = context.function
    roots[1] = args
    roots[2] = _outcome(context, Words(0), 0, keywords)
    result = _launch(context, roots) if roots[2] else 0
    if result or system.PyErr_Occurred():
        return result
    return system.PyObject_Call(context.fallback, args, keywords)


def _launch(context: Context, roots: Words) -> int:
    current = system.PyList_GetItem(context.current, 0)
    system.Py_IncRef(current)
    result = launch_first_fit(Launcher(system.PyLong_AsLongLong(Words(current + TUPLE_ITEMS)[0])), roots)
    system.Py_DecRef(current)
    return result


def _outcome(context: Context, given: Words, given_count: int, keywords: int) -> int:
    """That of the first entry that fits a call, or 0."""
    count = context.names.length
    values = Words(stack(MOST_NAMES * WORD))
    unused = system.PyDict_Size(keywords) if keywords else 0
    for index in range(count):
        value = 0
        if index < given_count:
            value = given[index]
        elif unused:
            value = system.PyDict_GetItem(keywords, Words(context.names + TUPLE_ITEMS)[index])
            unused -= value != 0
        values[index] = value if value else context.default
    if unused or given_count > count:
        return 0
    for index in range(context.entries.length):
        entry = Words(Words(context.entries + TUPLE_ITEMS)[index] + TUPLE_ITEMS)
        if _all_fit(context, values, entry, count):
            return entry[count]
    return 0


def _all_fit(context: Context, given: Words, known: Words, count: int) -> int:
    for index in range(count):
        if given[index] != known[index] and not _fits(context, given[index], known[index]):
            return 0
    return 1


def _fits(context: Context, given: Object, known: Object) -> int:
    if given.type != known.type:
        return 0
    if known.type == context.int_type or known.type == context.range_type:
        return system.PyObject_RichCompareBool(given, known, system.EQUAL) == 1
    if known.type != context.tuple_type or Tuple(given).length != Tuple(known).length:
        return 0
    return _all_fit(context, Words(given + TUPLE_ITEMS), Words(known + TUPLE_ITEMS), Tuple(known).length)
