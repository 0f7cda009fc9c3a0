"""The front end: Python functions to IR.

It runs a function's syntax tree over `values`, which are constants, run-time numbers, or structures of them.
Every call is inlined, and Python's and NumPy's semantics are spelled out here or in `library`.

- Reading: `source`, `scopes`, `markers`, `namespaces`, `classes`
- Syntax: `statements`, `expressions`, `names`, `calls`, `sequences`, `ranges`, `patterns`
- Where paths meet: `control`, `merge`, `joins`, `choices`, `mixed`, `cases`, `literals`, `relocate`
- Numbers: `kinds`, `convert`, `arithmetic`, `comparisons`, `ufuncs`, `single`, `powers`, `totals`, `ints`,
  `times`
- Arrays: `arrays`, `extents`, `indexing`, `slices`, `gathers`, `copying`, `updates`, `row_updates`
- New arrays: `temporaries`, and `small` or `looped` for their elements
- Any value: `operators`, `subscripts`, `attributes`, `structs`, `text`, `lists`, `dicts`, `leaves`
- The host: `host`, `host_arrays`, `launch`, `static`
- Programs: `launches`, `host_calls`, `delegation`, `masked`
- Decorated helpers: `wrappers`, `jitted`, `vectorized`, `guvectorized`, `numba_*`
- What can be called: `functions`
"""

from .entry import inline, result_of, translate, translate_program

__all__ = ["inline", "result_of", "translate", "translate_program"]
