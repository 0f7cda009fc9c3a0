"""The IR's text form. tests/fuzz round-trips it on random kernels, at every stage."""

import dataclasses
import random
import struct
import textwrap

import numpy as np
import pytest

from kernelabstractions_debug import interpret
from kernelcompiler import ir
from kernelcompiler.signature import ARGS, notation

X = ir.Id(ir.IdKind.GLOBAL)
EVERY_NODE = """\
s1 = args[0] @ 'a'
kernel 'k' extents=[%p0] group=(8, 1, 1) padded=False fastmath=True inbounds=True position=!1 distinct=True
  param %p0: i64 = s1.shape[0]
  global @a: f32 geometry=[[%p0, 1:i64]] may_race=True = s1
  local @t: f32 length=8 shape=(2, 4)
  private @0: f32 length=4 name='t.copy'
  private @long: f32 length=281474976710656
  local @heap: f32 length=281474976710656
  global @a.1: u32 aligned=False = None
  var $s: f32
  trace %p0 buffers=[@a] depth=1 stop=True variables=('text', 'a # b')
  %0: i64 = index #0, global.x, %p0, global.x !2
  %1: f32 = load @a, %0
  assign $s, %1
  renew @t
  %11 = scope is_update=True
    %2: f32 = read $s
    %3: bool = lt %2, -0.0:f32
    unlikely %3
      leave %11
    else
      store @t, local.x:i32, %2
  loop
    %4: i32 = rolled 0:i32, 4:i32
      %5: f32 = atomic.cas @a, %4, 0.1:f32, inf:f32
    fence
    return
  detour false collective=%6
  %6: i32 = count true
  barrier
  fill @t, 1.0:f32, 2.0:f32
  sub_group_barrier
  %7: u64 = ballot true
  %8: u64 = shuffle %7, lane.x:i32
  %9: f32 = load_vector @a, 0:i64 count=4
  %10: f32 = element %9, 3:i32
  store_vector @0, 0:i32, %10, %10
  prefetch @0, 0:i32
  outlined
    %12: f32 = extreme.max %10, %1
  allocate @long, %p0 is_exact=True
  %14: i64 = each 0:i64, %p0
    %15: i64 = reserve @heap, %14
  %13: bool = converged
  if %13
  else
    store @a.1, group.y, 4294967295:u32
  check #0, true, sub_group.x
  report #1
site #0 raises=pin(IndexError) position=!2 message=('text', 'index ', ('slot', 0)) types=[i64]
site #1 raises=None message='hello\\n'
file !0 'my file.py'
position !1 !0 'k' 1 0 None None
position !2 !0 '<lambda>' 2 4 9 !1
"""
EVERY_NODE_OF_DERIVATIVES = """\
kernel 'k' extents=[1:i64]
  private @x: f32 length=1
  private @y: f32 length=1
  private @dx: f32 length=1
  private @dy: f32 length=1
  begin inputs=[@x] level=1 memory=64 most=() outer=() seeds=()
  %0: f32 = take @x, 0:i64
  %1: f32 = follows %0, 0.0:f32 level=1 refusal=''
  %2: bool = rule inputs=[@x] level=1 outputs=[@y] refusal='' shadows=[@dx, @dy]
  %3: f32 = scale %0, %1
  accumulate @y, 0:i64, %3
  end level=1 outputs=[@y] shadows=()
  %4: bool = deferred
  pull cotangents=[@dy] gradients=[@dx] level=1
"""
EVERY_NODE_OF_PROGRAMS = """\
o1 = host('a kernelcompiler.ir.programs.Step')
kernel 'p' extents=[1:i64] of_program=True
  param %p0: i64 = args[0].shape[0]
  private @cells: u64 length=2
  global @a: f32 geometry=[[%p0, 1:i64]] = args[0]
  private @t: f32 length=281474976710656
  private @u: f32 length=281474976710656
  clear_cells @cells may_stop=True
  host_call %p0 buffers=[@a] made=[@t] name='sort' sources=(args[1],) template=('slot', 0) written=()
  %0: i64 = length @t axis=0
  %1: i64 = counted 0:i64, %p0 cell=1
    independent %1 buffers=[@u] most=None
    launch %0, %1 buffers=[@t, @u] step=o1 written=[@u]
    exchange %0 buffers=[@u, @t] most=None
  release @u
  result %0 buffers=[@t] sources=() template=('buffer', 0)
# o1: kernel 'k' extents=[1:i64]
#   fence
"""


def kernel_of(*body):
    return ir.Kernel("k", list(body), (ir.const(ir.I64, 1),))


def again(kernel):
    return ir.parse(ir.to_text(kernel))


def test_printing_is_stable_for_every_node_of_derivatives():
    kernel = ir.parse(EVERY_NODE_OF_DERIVATIVES)
    assert ir.to_text(again(kernel)) == ir.to_text(kernel)
    own = {cls for cls in ir.NODES.values() if cls.__module__ == ir.derivatives.__name__}
    assert own == set(map(type, kernel.body))


def test_printing_is_stable_for_every_shared_node():
    kernel = ir.parse(EVERY_NODE)
    text = ir.to_text(kernel)
    assert ir.to_text(ir.parse(text)) == text
    assert [len(line.split()) for line in text.splitlines()] == [
        len(line.split()) for line in EVERY_NODE.splitlines()
    ]
    shared = {cls for cls in ir.NODES.values() if cls.__module__.startswith("kernelcompiler.")}
    others = ir.simd.__name__, ir.programs.__name__, ir.derivatives.__name__
    shared -= {cls for cls in shared if cls.__module__ in others}
    assert shared - set(map(type, ir.walk(kernel.body))) == {ir.Const, ir.Param, ir.Id, ir.For}


def test_printing_is_stable_for_every_node_of_programs():
    """A step is an object of the host's, whose kernel is shown in a comment."""
    kernel = ir.parse(EVERY_NODE_OF_PROGRAMS, notation.Parser(objects=[ir.Step(kernel_of(ir.Fence()))]))
    for each in (kernel, ir.Rewriter().kernel(kernel)):
        assert ir.to_text(each) == EVERY_NODE_OF_PROGRAMS
    own = {cls for cls in ir.NODES.values() if cls.__module__ == ir.programs.__name__}
    assert set(map(type, ir.walk(kernel.body))) == own


def test_the_example_in_the_docstring_parses():
    kernel = ir.parse(textwrap.dedent(ir.text.__doc__.split("\n\n")[1]))
    assert kernel.name == "total" and ir.sites(kernel)[0].error is IndexError


def test_short_text_runs():
    kernel = ir.parse("""
        # A comment, which isn't code.
        kernel extents=[4]
          global @out: f32
          param %n: i32
          var $sum: f32
          assign $sum, 0
          %k = for 0, %n          # it's an i32
            %stop = lt 2, %k
            if %stop
              leave %k
            %old = read $sum
            %new = add %old, 1.5
            assign $sum, %new
          %total = read $sum
          store @out, global.x, %total
    """)
    (buffer,), (count,), out = ir.buffers(kernel), ir.params(kernel), np.zeros(4, np.float32)
    assert (buffer.source, count.source) == (ARGS.item(0), ARGS.item(1))
    interpret(kernel, {buffer: out, count: 9})
    assert out.tolist() == [4.5] * 4


@pytest.mark.parametrize(
    ("type", "bits"),
    [
        *[
            (ir.F64, bits)
            for bits in (0x7FF8 << 48, 0xFFF8 << 48, 0x7FF0_0000_0000_0001, 2**64 - 1, 1 << 63, 1)
        ],
        *[(ir.F32, bits) for bits in (0x7FC0_0000, 0xFFC0_0001, 0xFF80_0000, 1, 0x7F7F_FFFF, 0x15AE_43FD)],
    ],
)
def test_floats_keep_their_bits(type, bits):
    constant = ir.const(type, type.unsigned.dtype.type(bits).view(type.dtype))
    (parsed,) = again(kernel_of(ir.Assign(ir.Var(type), constant))).body[0].args
    assert struct.pack("d", parsed.value) == struct.pack("d", constant.value) and parsed.type is type


def test_pythons_ints_keep_their_size():
    kernel = again(kernel_of(ir.Op("int_add", ir.I64, (X, ir.fold.unbounded(-(3**200))))))
    assert kernel.body[0].args[1].value == -(3**200)


@pytest.mark.parametrize(
    "name",
    ["", "a", "a.1", "1", "x = y", 'it\'s "so"', "a\nreturn", "# b", "[(", "é\u2028\ud800", "\\", "true"],
)
def test_users_names_stay_text(name):
    buffers = [ir.Buffer(name, ir.Space.GLOBAL, ir.I64, source=ARGS.item(k, name)) for k in range(2)]
    site = ir.Site(ValueError, ir.Position(name, name, 1, 0, None, None), name)
    body = [
        *(ir.Store(b, X, X) for b in buffers),
        ir.Assign(ir.Var(ir.I64, name), X),
        ir.Check(ir.TRUE, site, ()),
    ]
    parsed = again(dataclasses.replace(kernel_of(*body), name=name))
    (first, second), (found,) = ir.buffers(parsed), ir.sites(parsed)
    assert {parsed.name, first.name, second.name, parsed.body[2].var.name, found.message} == {name}
    assert found.position == site.position and second.source.label == buffers[1].source.label


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("'k' extents", "'other' extents", False),
        ("$s", "$total", False),
        ("my file.py", "moved.py", False),
        ("'index '", "'place '", False),
        ("IndexError", "KeyError", False),
        ("args[0]", "args[5]", False),
        ("s1.shape[0]", "args[1]", True),
        ("raises=None", "raises=ValueError", True),
        (" inbounds=True", "", True),
        (" may_race=True", "", True),
        (" is_update=True", "", True),
        ("[%p0, 1:i64]", "[%p0, 2:i64]", True),
        ("unlikely", "if", True),
        ("count=4", "count=8", True),
        ("inf:f32", "nan:f32", True),
        (" = None", "", True),
    ],
)
def test_the_bare_form_holds_just_what_code_depends_on(old, new, matters):
    kernels = [ir.parse(text, validate=False) for text in (EVERY_NODE, EVERY_NODE.replace(old, new))]
    assert ir.to_text(kernels[0]) != ir.to_text(kernels[1])
    assert (ir.to_text(kernels[0], bare=True) != ir.to_text(kernels[1], bare=True)) == matters


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stash @a, 0, 1", "unknown node `stash`"),
        ("store @b, 0, 1", "@b is not defined"),
        ("store @a, 0, %y", "%y is not defined"),
        ("store 0, 1", "needs its `buffer`"),
        ("store @a, 0", "an offset and a value"),
        ("store @a, 0, one", "not `one`"),
        ("store @a, 0, 1 soon=True", "Store has no `soon`"),
        ("scope is_update=1", "must be of type bool"),
        ("%x = load @a, 1", "%x is already defined"),
        ("%y: f33 = load @a, 1", "expected a type"),
        ("%y: f32 = fence", "has no result"),
        ("%y = add %x, 1:i32", "operands must be"),
        ("%y = add 300:u8, 1", "does not fit"),
        ("%y = add", "number of operands"),
        ("%y = atomic.pow @a, 0, 1", "unknown atomic"),
        ("barrier", "Kernel.group"),
        ("  fence", "indent"),
        ("else", "must follow"),
        ("var $v", "incomplete"),
        ("var v: f32", "starts with \\$"),
        ("local @t: f32 shape=(2, 3", "not closed"),
        ("local @t: f32 name='t", "unmatched '"),
        ("param %n: i64 = 3", "expected a source"),
        ("param %n: i64 = __import__('os').getpid()", "cannot read|not defined|no class"),
        ("site #0 raises=exit()", "not defined|no class"),
    ],
)
def test_bad_text_is_refused_by_line(line, message):
    text = f"kernel extents=[1]\n  global @a: f32\n  %x = load @a, 0\n  {line}\n  return"
    with pytest.raises(ir.ParseError, match=f"(?s)^line 4: .*({message})"):
        ir.parse(text)


def test_no_damage_to_the_text_gives_another_kind_of_error():
    stream, refused = random.Random(0), 0
    for at in stream.sample(range(len(EVERY_NODE)), 150):
        text = EVERY_NODE[:at] + stream.choice(["", *"%@[(' \n=:0"]) + EVERY_NODE[at + 1 :]
        try:
            ir.to_text(ir.parse(text))
        except ir.ParseError:
            refused += 1
    assert refused > 75


@pytest.mark.parametrize("text", ["", "return", "kernel"])
def test_a_kernel_needs_its_head(text):
    with pytest.raises(ir.ParseError, match="line 1: .*(`kernel`|extents)"):
        ir.parse(text)
