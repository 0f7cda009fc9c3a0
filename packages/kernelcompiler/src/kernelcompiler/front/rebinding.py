"""Changes to an object's own shape: `a.shape = n`, and `items.append(x)`. Its variables get a new value."""

import numpy as np

from . import calls, sequences
from .context import Context
from .values import NONE, Array, Constant, PyValue, Tuple, descendants, describe


def set_shape(cx: Context, array: Array, shape: PyValue) -> None:
    view = calls.call(cx, Constant(np.reshape), [array, shape])
    buffers = [place.buffer for place in array.places]
    others = (part for value in cx.env.values() for part in descendants(value) if isinstance(part, Array))
    may_be_another = any(each.selector and any(p.buffer in buffers for p in each.places) for each in others)
    if may_be_another or not isinstance(view, Array) or [place.buffer for place in view.places] != buffers:
        raise cx.error(f"the shape of `{array.name}` cannot be assigned here", "Use reshape.")
    _replace(cx, array, view)


def grow(name: str, cx: Context, items: Tuple, more: PyValue) -> PyValue:
    added = [more] if name == "append" else sequences.items(cx, more)
    cx.own_lists.add(grown := Tuple((*items.items, *added), list))
    _replace(cx, items, grown)
    return NONE


def _replace(cx: Context, old: PyValue, new: PyValue) -> None:
    holders = [key for key, value in cx.env.items() if any(part is old for part in descendants(value))]
    if not old.birth or any(cx.env[key] is not old or not key[1].isidentifier() for key in holders):
        raise cx.error(
            f"{describe(old)} cannot change here: the host or a container has it too", "Make a new one."
        )
    cx.env.update(dict.fromkeys(holders, new))
