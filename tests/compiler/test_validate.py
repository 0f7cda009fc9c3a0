"""Each kind of broken IR is refused, and so is each kind of broken definition of a node."""

import pytest

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.passes import pipeline
from kernelcompiler.signature import ARGS

X, ONE, HALF = ir.Id(ir.IdKind.GLOBAL), ir.const(ir.I32, 1), ir.const(ir.F32, 0.5)
SUM, SCOPE, LOOP = ir.Op("add", ir.I64, (X, X)), ir.Scope([]), ir.For(X, X, [])
VAR, SITE = ir.Var(ir.I64), ir.Site(IndexError, None, str, (ir.I64,))
MEMORY = ir.Buffer("a", ir.Space.GLOBAL, ir.F32)
VECTOR = ir.LoadVector(MEMORY, X, 2)
ARRAY = ir.Buffer("b", ir.Space.GLOBAL, ir.F32, source=ARGS.item(0))
TEMPORARY = ir.Buffer("t", ir.Space.PRIVATE, ir.F32, ir.UNSIZED)
STEP = ir.Step(ir.Kernel("step", [], (ir.const(ir.I64, 4),)))


def validate(body):
    ir.validate(ir.Kernel("k", body, (ir.const(ir.I64, 4),)))


def test_valid_code_passes():
    validate([SUM, ir.If(ir.TRUE, [ir.Assign(VAR, SUM), ir.Return()], []), ir.Check(ir.TRUE, SITE, [SUM])])


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ([SUM, SUM], "once"),
        ([X], "leaf"),
        ([ir.Assign(VAR, SUM), SUM], "defined earlier"),
        ([ir.Scope([SUM]), ir.Assign(VAR, SUM)], "defined earlier"),
        ([LOOP, ir.Assign(VAR, LOOP)], "defined earlier"),
        ([ir.Return(), ir.Fence()], "nothing may follow"),
        ([SCOPE, ir.Leave(SCOPE)], "around it"),
        ([ir.Op("add", ir.I64, (X, ONE))], "operands must be"),
        ([ir.Op("add", ir.I64, (X,))], "number of operands"),
        ([ir.Op("div", ir.I64, (X, X))], "this type"),
        ([ir.Op("lt", ir.BOOL, (ir.TRUE, ir.FALSE))], "no order"),
        ([ir.Op("cast", ir.BOOL, (X,))], "cast to bool"),
        ([ir.Op("bitcast", ir.I64, (HALF,))], "one size"),
        ([ir.Assign(VAR, ONE)], "operands must be"),
        ([ir.Assign(VAR, ir.Id(ir.IdKind.LOCAL))], "Kernel.group"),
        ([ir.If(ONE, [], [])], "operands must be"),
        ([ir.Store(MEMORY, X, ir.TRUE)], "no bools"),
        ([ir.Load(MEMORY, HALF, ir.F32)], "offset"),
        ([ir.Atomic("xor", MEMORY, X, [HALF], ir.F32)], "integers"),
        ([ir.Atomic("cas", MEMORY, X, [HALF], ir.F32)], "operands must be"),
        ([ir.Check(ir.TRUE, SITE, [])], "operands must be"),
        ([ir.Barrier()], "Kernel.group"),
        ([ir.Node()], "unknown kind"),
        ([ir.Value(ir.I64)], "unknown kind"),
        ([ir.Op("int_add", ir.I64, (X, X))], "unknown operation"),
        ([ir.Assign(VAR, ir.fold.unbounded(2**64))], "fit its type"),
        ([ir.Check(ir.TRUE, ir.Site(None), [])], "must have an error"),
        ([ir.Renew(MEMORY)], "local or private"),
        ([ir.Unlikely(ONE, [], [])], "operands must be"),
        ([ir.LoadVector(MEMORY, X, 8)], "16 bytes"),
        ([VECTOR, ir.Element(VECTOR, 2)], "position in it"),
        ([ir.StoreVector(MEMORY, X, [HALF, ONE])], "operands must be"),
        ([ir.Launch(STEP, (ONE,), (), ())], "an extent is an i64"),
        ([ir.HostCall("f", "", (), (), (), (), (ARRAY,))], "only temporaries"),
        ([ir.Loop([ir.Result("", (), (), ())])], "in no loop"),
        ([ir.Exchange((TEMPORARY,), X, None)], "two temporaries"),
        ([ir.Counted(X, ONE, [], 0)], "operands must be"),
    ],
)
def test_broken_code_is_the_compilers_fault(body, rule):
    with pytest.raises(ir.InternalError, match=f"compiler bug.*{rule}") as caught:
        validate(body)
    assert not isinstance(caught.value, ki.CompileError)


@pytest.fixture
def define(monkeypatch):
    """Defines a node for this test alone. None leaves a member out."""
    monkeypatch.setitem(ir.NODES, "novel", None)
    del ir.NODES["novel"]

    def define(name="Novel", base=ir.Node, **members):
        members = {"__slots__": (), "effects": ir.PURE, "check": lambda self, rules: None} | members
        return type(name, (base,), {key: value for key, value in members.items() if value is not None})

    return define


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"effects": None}, "must define `effects`"),
        ({"effects": None, "base": ir.Store}, "must define `effects`"),
        ({"effects": ir.READS, "base": ir.Store}, "the effects of Store"),
        ({"effects": "writes"}, "must be an ir.Effects"),
        ({"check": None}, "must define `check`"),
        ({"__slots__": None}, "must define `__slots__`"),
        ({"__slots__": "buffer"}, "must be a tuple"),
        ({"name": "Store"}, "`store` is taken"),
        ({"name": "Fma"}, "`fma` is taken"),
    ],
)
def test_a_node_cannot_be_defined_in_part(define, members, message):
    with pytest.raises(TypeError, match=message):
        define(**members)


@pytest.mark.parametrize(
    ("effects", "attributes", "rule"),
    [
        (ir.PURE, {"buffer": MEMORY}, "whether it reads or writes `buffer`"),
        (ir.WRITES, {"buffer": MEMORY, "others": (MEMORY,)}, "whether it reads or writes `others`"),
        (ir.WRITES, {"array": MEMORY}, "no attribute `buffer`"),
        (ir.PURE, {"site": SITE}, "fails or reports"),
        (ir.Effects(fails=True), {}, "no attribute `site`"),
        (ir.PURE, {"var": VAR}, "hides a variable"),
        (ir.PURE, {"other": X}, "hides a variable or an operand"),
        (ir.Effects(assigns_var=True), {"var": VAR}, "do not know"),
        (ir.Effects(returns=True), {}, "do not know"),
        (ir.Effects(waits_for_group=True), {}, "Kernel.group"),
    ],
)
def test_effects_must_agree_with_attributes(define, effects, attributes, rule):
    node = define(__slots__=tuple(attributes), effects=effects)()
    for name, value in attributes.items():
        setattr(node, name, value)
    with pytest.raises(ir.InternalError, match=rule):
        validate([node])


def test_all_else_follows_from_a_nodes_definition(define):
    def check(self, rules):
        rules.require(self.shape[0] > 0, "it needs rows")

    effects = ir.Effects(reads=("factors",), writes=("product",))
    define(__slots__=("factors", "product", "shape"), effects=effects, check=check)
    text = """
        kernel extents=[1]
          global @a: f32
          private @b: f32 length=4
          loop
            novel global.x factors=[@a, @b] product=@b shape=(2, 2)
    """
    kernel = ir.Rewriter().kernel(ir.parse(text))
    a, b = ir.buffers(kernel)
    assert "novel global.x factors=[@a, @b] product=@b shape=(2, 2)" in ir.to_text(kernel)
    summary = ir.summarise(kernel.body)
    assert (summary.read, summary.written, summary.opaque) == ({a, b}, {b}, {a, b})
    assert summary.effects.observable and summary.effects.may_hang and not summary.effects.stops
    with pytest.raises(ir.ParseError, match="line 6: it needs rows"):
        ir.parse(text.replace("(2, 2)", "(0, 2)"))


def test_every_node_lives_in_ir():
    pipeline.all_passes()
    ours = [cls.__module__ for cls in ir.NODES.values() if cls.__module__.startswith("kernel")]
    assert ours and all(module.startswith("kernelcompiler.ir.") for module in ours)
