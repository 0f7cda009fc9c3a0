"""The contract between code written for a CPU and the thread pool that runs it.

A launch is cut into numbered chunks, which may run in any order, on any thread. Neighbours should touch
neighbouring memory. A chunk can be as small as one vector of items or one group: the pool batches them.
A module defines two functions:

    void @plan(ptr %arguments, ptr %plan)
    void @run(ptr %arguments, i64 %first, i64 %stop, ptr %scratch, ptr %thread)

`arguments` holds 8-byte slots: the address of each global buffer of `ir.buffers`, then each of
`ir.params`, in its own type, at the slot's low end. No extent is 0.

`plan` stores seven i64, of which it may leave out the last three if they are 0:

- The number of chunks, a rough count of the cycles that one takes, and a thread's bytes of scratch memory.
- 1 if that count is only a guess, because some loop's length is not known at launch, else 0.
- 1 if it changes global memory atomically, or 2 if other processes may share that memory, else 0.
- The number of pages that threads may make copies of, and the address of the function that merges those.

`run` runs the chunks from `first` up to `stop` less 1. `scratch` is this thread's, aligned to
`SCRATCH_ALIGNMENT`, with undefined contents. After streaming stores it must fence before it returns.
It may call the functions of `DECLARATIONS`, passing `thread` on:

- `ka_fail` reports the failed check of the item with the global id x, y, z. `site` is a position in
  `ir.sites`, and `values` holds `count` 8-byte slots. The other items go on.
- `ka_print` carries out a `print` of one item.
- `ka_poll` lets the host handle signals and share out the work. If it returns non-zero, `run` must return
  at once. Loops that can be long must call it about every `POLL_INTERVAL` iterations, which one countdown
  for the whole of `run` achieves. The loop over chunks need not.

If it has such atomics, `run` may read two i64 at `thread`, which `ka_poll` and `ka_print` can change:

- 1 if no other thread is making atomic changes, so that plain ones will do. Else 0.
- The address of this thread's *copy*, or 0. That lasts for the launch. It starts with the address of its next
  free `PAGE`; that of its last; that of its first if it has room for all the plan's pages in order, else 0;
  and a word of the pool's. A word for each of the plan's pages follows, at first 0.

When all chunks have run, each copy that has taken a page is passed to this, for each range of the plan's
pages. `alone` is like the first word at `thread`.

    void @merge(ptr %arguments, i64 %first, i64 %stop, ptr %copy, i64 %alone)
"""

SCRATCH_ALIGNMENT = 128
PAGE = 4096
POLL_INTERVAL = 1 << 14
WHOLE_PIPELINE = "; optimise and vectorise"
"""A line by which a module asks for all of LLVM's passes. Other modules say just what they mean."""

DECLARATIONS = """\
declare void @ka_fail(ptr %thread, i64 %site, ptr %values, i64 %count, i64 %x, i64 %y, i64 %z) cold nounwind
declare void @ka_print(ptr %thread, i64 %site, ptr %values, i64 %count) cold nounwind
declare i64 @ka_poll(ptr %thread) cold nounwind memory(inaccessiblemem: readwrite)
"""
