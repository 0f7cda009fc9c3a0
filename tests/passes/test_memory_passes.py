"""The passes for races, aliasing and new arrays. Vector accesses stand for nodes that they do not know."""

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions_debug import with_passes
from kernelcompiler import Target, ir
from kernelcompiler.passes import races, shared
from kernelcompiler.passes.alias_versioning import has_no_aliases
from kernelcompiler.passes.races.witness import has_race
from kernelcompiler.signature import Facts, notation

CAPABILITIES = with_passes().capabilities


def compiled(kernel, *args, ndrange, **options):
    seen = []
    kernel(with_passes(lambda *given: seen.append(given) or given[0], **options))(*args, ndrange=ndrange)
    return seen[0]


def kinds(kernel):
    return [node.opcode for node in ir.walk(kernel.body) if node.effects.accesses]


# Races


@pytest.mark.needs_pass("set-aside", "atomic-updates")
def test_updates_that_meet_become_atomic():
    @ka.kernel
    def count(counts, keys):
        counts[keys[ka.index()]] += 1

    counts = np.zeros(2, np.int64)
    kernel, _ = compiled(count, counts, np.array([1, 0, 1]), ndrange=3)
    assert (kinds(kernel), counts.tolist()) == (["load", "atomic"], [1, 2])


@pytest.mark.needs_pass("atomic-updates")
def test_an_atomic_that_the_device_lacks_is_refused():
    @ka.kernel
    def total(out):
        out[0] += 1

    with pytest.raises(ki.CompileError, match="no atomic operations on float64"):
        compiled(total, np.zeros(1), ndrange=3, atomics=frozenset())


@pytest.mark.needs_pass("refuse-races")
def test_a_certain_race_is_refused_before_it_writes():
    @ka.kernel
    def shift(a):
        a[ka.index()] = a[ka.index() + 1] + 1

    a = np.zeros(8)
    with pytest.raises(ki.RaceError):
        compiled(shift, a, ndrange=4)
    assert not a.any()


def test_the_search_for_races_in_later_launches_is_plain_data():
    @ka.kernel
    def gather(a, step):
        a[ka.index() + 8] = a[ka.index() * step % 17]

    _, facts = compiled(gather, np.zeros(17), 17, ndrange=4)
    (search,) = (g.source for g in facts.guards.values() if getattr(g.source.key, "object", 0) is has_race)
    printer, parser = notation.Printer(), notation.Parser()
    text = printer.write(search)
    for line in printer.definitions:
        parser.define(line)
    four = ki.Geometry(ki.Dim3(4, 1, 1), ki.Dim3(1, 1, 1), 1)
    assert not printer.objects
    assert [Facts((np.zeros(17), step), four).peek(parser.read(text)) for step in (17, 1, 8)] == [0, 0, 1]


@pytest.mark.needs_pass("as-written")
def test_a_target_that_does_not_optimise_gets_the_code_as_written():
    @ka.kernel
    def twice(out, x):
        out[ka.index()] = x[0] + x[0]

    kernel, _ = compiled(twice, np.zeros(2), np.ones(1), ndrange=2, target=Target(optimize=False))
    assert kinds(kernel) == ["load", "load", "store"]


def test_an_element_is_read_again_after_a_write_of_unknown_extent(run_passes):
    text = """
        kernel extents=[8]
          global @a: i64 may_race=True
          %before = load @a, 0
          store_vector @a, 0, 5:i64, 6:i64
          %after = load @a, 0
          %sum = add %before, %after
          store @a, 0, %sum
    """
    state = {"facts": Facts((np.zeros(2, np.int64),)), "races": races.Races(), "capabilities": CAPABILITIES}
    kernel = run_passes(shared.PASSES, "set-aside atomic-updates", text, **state)
    assert kinds(kernel)[:3] == ["load", "store_vector", "load"]
    assert "atomic" in kinds(kernel)


def test_an_update_of_unknown_extent_is_refused(run_passes):
    text = """
        kernel extents=[8]
          global @a: i64 may_race=True
          scope is_update=True
            %old = load @a, 0
            store_vector @a, 0, %old, %old
    """
    with pytest.raises(ir.InternalError, match="atomic-updates cannot handle StoreVector"):
        run_passes(shared.PASSES, "set-aside atomic-updates", text, races=races.Races(), capabilities=None)


# Aliasing

ACCUMULATING = """
    kernel extents=[8]
      global @out: f32
      global @x: f32
      %k = for 0, 8
        %old = load @out, global.x
        %term = load @x, %k
        %new = add %old, %term
        store @out, global.x, %new
"""


@pytest.mark.needs_pass("alias-versioning")
def test_a_version_assumes_that_arrays_are_distinct_only_if_they_are(run_passes):
    x = np.zeros(16, np.float32)
    for args, distinct in ((x[:8], x[8:]), True), ((x[:8], x[4:]), False):
        facts = Facts(args)
        kernel = run_passes(
            shared.PASSES, "alias-versioning", ACCUMULATING, facts=facts, capabilities=CAPABILITIES
        )
        assert (kernel.distinct, len(facts.guards)) == (distinct, 1)


def test_any_node_s_accesses_count_as_writes_and_aliases():
    kernel = ir.parse("""
        kernel extents=[8]
          global @out: f32
          global @x: f32
          %pair: f32 = load_vector @x, 0 count=2
          store_vector @out, 0, 1:f32, 2:f32
    """)
    assert [buffer.name for buffer in ir.written_buffers(kernel)] == ["out"]
    assert not has_no_aliases(kernel, kernel.body)


# New arrays

PRIVATE = """
    kernel extents=[8]
      global @out: i32
      private @own: i32 length={length}
      renew @own
      store @own, global.x, 7
      {load}
      store @out, global.x, %x
"""


@pytest.mark.needs_pass("zero-private")
def test_a_new_private_array_is_zeroed(run_passes, assert_ir):
    before = PRIVATE.format(length=2, load="%x = load @own, 1")
    after = before.replace("renew @own", "%k = for 0, 2\n        store @own, %k, 0")
    assert_ir(run_passes(shared.PASSES, "skip-zeroing lazy-zeroing zero-private", before), after)


@pytest.mark.needs_pass("skip-zeroing")
@pytest.mark.parametrize(("last", "is_zeroed"), [(0, False), (1, True)])
def test_a_stack_and_a_row_that_is_filled_first_are_not_zeroed(last, is_zeroed):
    @ka.kernel
    def walk(out, counts):
        i, stack, row = ka.index(), ka.private(40, np.int32), ka.private(40, np.int32)
        stack[0], depth = counts[i], 1
        while depth > 0:
            depth -= 1
            if (top := stack[depth]) > 0:
                stack[depth], stack[depth + 1] = top - 1, top - 2
                depth += 2
            out[i] += 1
        for k in range(counts[i]):
            row[k] = k
        for k in range(counts[i] + last):
            out[i] += 100 * row[k]

    out = np.zeros(2, np.int64)
    kernel, _ = compiled(walk, out, np.array([2, 3]), ndrange=2)
    zeroed = [
        n.buffer.name for n in ir.walk(kernel.body) if isinstance(n, ir.Store) and ir.is_leaf(n.args[1])
    ]
    assert (out.tolist(), zeroed) == ([105, 309], ["row"] * is_zeroed)


@pytest.mark.needs_pass("lazy-zeroing")
def test_a_large_array_is_zeroed_only_at_a_gap(run_passes, assert_ir):
    after = """
        kernel extents=[8]
          global @out: i32
          private @own: i32 length=1000
          var $written: i64
          assign $written, 0
          %mark = read $written
          %is_gap = lt %mark, global.x
          if %is_gap
            %k = for 0, 1000
              %is_past = le %mark, %k
              if %is_past
                store @own, %k, 0
            assign $written, 1000
          store @own, global.x, 7
          %old = read $written
          %next = add global.x, 1
          %new = max %old, %next
          assign $written, %new
          %x = load @own, 1
          %end = read $written
          %is_written = lt 1, %end
          %value = select %is_written, %x, 0
          store @out, global.x, %value
    """
    before = PRIVATE.format(length=1000, load="%x = load @own, 1")
    assert_ir(run_passes(shared.PASSES, "lazy-zeroing", before), after)


def test_an_array_with_accesses_of_unknown_extent_is_not_zeroed_lazily(run_passes, assert_ir):
    load = "%pair: i32 = load_vector @own, 0 count=2\n      %x: i32 = element %pair, 1:i32"
    text = PRIVATE.format(length=1000, load=load)
    assert_ir(run_passes(shared.PASSES, "lazy-zeroing", text), text)


LOCAL = """
    kernel extents=[8] group=(4,) padded=False
      local @tile: i32 length=5
      {start}
      store @tile, local.x, 7
      barrier
      {load}
"""


@pytest.mark.needs_pass("new-arrays")
def test_a_local_array_that_is_made_once_starts_with_the_kernel(run_passes, assert_ir):
    before = LOCAL.format(start="", load="renew @tile")
    assert_ir(run_passes(shared.PASSES, "new-arrays", before), LOCAL.format(start="renew @tile", load=""))


@pytest.mark.needs_pass("zero-local")
@pytest.mark.parametrize(
    ("load", "start"),
    [
        ("%x = load @tile, 3", ""),
        ("%x = load @tile, 4", "fill @tile, 0:i32"),
        ("%x: i32 = load_vector @tile, 0 count=2", "fill @tile, 0:i32"),
    ],
)
def test_local_memory_is_zeroed_if_it_may_be_read_unwritten(run_passes, assert_ir, load, start):
    before = LOCAL.format(start="renew @tile", load=load)
    assert_ir(run_passes(shared.PASSES, "zero-local", before), LOCAL.format(start=start, load=load))
