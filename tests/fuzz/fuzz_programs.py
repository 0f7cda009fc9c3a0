"""Random cases, free of races by construction.

An item writes only its own elements, or others' between two barriers, or adds to a counter that nothing
reads. Every loop is short, and each variable keeps one type, unless that is MIXED.
"""

import math
import re

import numpy as np
from fuzz_case import Data, Same
from fuzz_expressions import INTEGERS, WEAK, Scope, cast, is_integer
from fuzz_merges import MIXED, Merges

_ATOMIC_INTEGERS = ("int32", "int64", "uint32", "uint64")
_STORAGE = {"int": "int64", "float": "float64", "bool": "bool_", MIXED: "float64"}


def generate(random, large=False):
    """The text of a case. `random` is a `random.Random`, which may be Hypothesis's."""
    return _Program(random, large).text()


def _indented(lines):
    return ["    " + line for line in lines]


def _spelled(arguments):
    def spell(value):
        if isinstance(value, np.generic):
            return cast(value.dtype.name.replace("bool", "bool_"), repr(value.item()))
        return f"Data{tuple(value)}" if isinstance(value, Data) else repr(value)

    return f"dict({', '.join(f'{name}={spell(value)}' for name, value in arguments.items())})"


class _Program(Merges):
    def __init__(self, random, large):
        super().__init__(random)
        self.budget = self.pick((2, 3, 4, 5, 6, 8))
        self.helpers, self.prologue, self.count = [], [], 0
        self.rebinds = self.chance(0.5)
        """Whether arrays and dataclasses change names. Fields are then fixed, and rows stay out of it."""
        self.grouped = self.chance(0.35)
        self.options = {"padding": self.pick(("skip", "skip", "run"))} if self.grouped else {}
        self.options |= {"inbounds": True} if self.inbounds else {}
        self.choose_range(large)

    def choose_range(self, large):
        rank = self.pick((1, 1, 1, 2, 2, 3))
        widths = (5, 1, 8, 17, 21, 32, 37, 70, 131) if rank == 1 else (3, 1, 6, 9, 18, 35)[: 8 - rank]
        heights = (2, 1, 3) * 3 + {2: (9, 19), 3: (5,)}.get(rank, ())
        lengths = [*(self.pick(heights) for _ in range(rank - 1)), self.pick(widths)]
        if large:  # Such launches get versions of their own, and several threads.
            axis = self.random.randrange(rank)
            lengths[axis] *= 1 + 1100 // math.prod(lengths)
        group = (
            *(self.pick((1, 2)) for _ in range(rank - 1)),
            self.pick((4, 1, 3, 8, 16, 20, 32, 64)[: 10 - 2 * rank]),
        )
        ranges, self.spans = [], []
        for length, size in zip(lengths, group):
            start, step = self.pick(((0, 1), (0, 1), (0, 1), (0, 1), (1, 1), (2, 2), (length, -1)))
            if self.options.get("padding") == "run":
                step = abs(step)
                last = start + (-(-length // size) * size - 1) * step
            else:
                last = start + (length - 1) * step
            ranges.append(range(start, start + length * step, step))
            self.spans.append((min(start, last), max(start, last)))
        self.sizes = {"ndrange": tuple(ranges)}
        self.sizes |= {"workgroupsize": group} if self.grouped or self.chance(0.15) else {}
        self.items, self.groups = (
            math.prod(group),
            math.prod(-(-n // size) for n, size in zip(lengths, group)),
        )
        self.ids = ("h", "j", "i")[-rank:]
        self.me, self.reach = ", ".join(self.ids), self.spans[-1][1] + 1

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def text(self):
        spans = dict(zip(self.ids, self.spans))
        body = [f"{self.me} = ka.index()"]
        if self.grouped:
            spans = {"g": (0, self.groups - 1), **spans, "lid": (0, self.items - 1)}
            body += ["g = ka.index(ka.Group, ka.Linear)", "lid = ka.index(ka.Local, ka.Linear)"]
        scope = Scope({}, dict.fromkeys(spans, "int"), spans, {}, [], together=self.grouped)
        lines = [line for _ in range(self.pick((1, 2, 2))) for line in self.declare(scope, depth=0)]
        lines += self.declare_vector(scope) if self.chance(0.25) else []
        lines += self.declare_boxes(scope) if self.chance(0.08) else []
        results = [entry for entry in (scope.variables | scope.fixed).items() if entry[0] not in spans]
        while self.budget > 0:
            lines += self.statement(scope)
        results += [
            (f"{name}[{self.random.randrange(n)}]", type) for name, (type, n) in scope.vectors.items()
        ]
        lines += [f"{self.output(type, self.fresh('out'))}[{self.me}] = {value}" for value, type in results]
        kernel = [f"def kernel({', '.join(self.arguments)}):", *_indented([*body, *self.prologue, *lines])]
        settings = [
            f"OPTIONS = {self.options}",
            f"SIZES = {self.sizes}",
            f"ARGUMENTS = {_spelled(self.arguments)}",
        ]
        settings += [f"CHANGES = {_spelled(changes)}"] if (changes := self.changes()) else []
        return "\n".join([*self.helpers, *kernel, *settings, ""])

    def changes(self):
        """A second launch, for which what was proved about the first may no longer hold."""
        if self.inbounds or not self.chance(0.15):
            return {}
        changed = {name: self.pick((0, 4, -2, 2**33)) for name in "m" if name in self.arguments}
        for name, data in self.arguments.items():
            if name.startswith("in_") and self.chance(0.7):
                changed[name] = data._replace(
                    shape=(*data.shape[:-1], max(data.shape[-1] - self.pick((1, 2)), 0))
                )
        return changed

    def output(self, type, name, *extra):
        if name not in self.arguments:
            shape = (*(high + 1 for _, high in self.spans), *extra)
            self.arguments[name] = self.data(_STORAGE.get(type, type), shape)
        return name

    def block(self, scope, **changes):
        inner = scope.nested(**changes)
        lines = self.statement(inner)
        while self.budget > 0 and self.chance(0.4):
            lines += self.statement(inner)
        return _indented(lines)

    def statement(self, scope):
        self.budget -= 1
        kinds = (
            [self.assign] * 4 + [self.update] * 3 + [self.store] * 2 + [self.declare, self.swap, self.atomic]
        )
        kinds += [self.write_vector] * 5 * bool(scope.vectors) + [self.exit] * (1 + 5 * scope.can_break)
        if self.rebinds:
            kinds += [self.rebind_vector] * 8 * bool(scope.vectors) + [self.rebind_box] * 4 * len(scope.boxes)
        if self.budget > 0 and scope.depth < 4:
            kinds += [self.branch] * 5 + [self.for_loop] * 4 + [self.while_loop] * 2 + [self.call] * 2
            kinds += [self.group_branch, self.group_loop, self.group_loop] * 3 * scope.together
        kinds += [self.exchange, self.combine, self.local_atomic, self.barrier] * 4 * scope.together
        kinds += [self.sub_group] * 2 * scope.together
        return self.pick(kinds)(scope)

    def variable(self, scope):
        return self.pick(list(scope.variables.items()))

    def declare(self, scope, depth=2):
        type, name = self.pick((*self.palette, *self.types, *[MIXED] * len(self.meeting))), self.fresh("v")
        value = self.expression(type, scope, depth)
        scope.variables[name] = type
        return [f"{name} = {value}"]

    def assign(self, scope):
        name, type = self.variable(scope)
        return [f"{name} = {self.expression(type, scope)}"]

    def update(self, scope):
        name, type = self.variable(scope)
        if type == MIXED:
            return [f"{name} = ({self.computed(name, self.expression(type, scope, 1))},)[0]"]
        ops = "^|" if type.startswith("bool") else "++-*^" if is_integer(type) else "++-*"
        return [f"{name} {self.pick(ops)}= {self.expression(type, scope, 1)}"]

    def swap(self, scope):
        name, type = self.variable(scope)
        other = self.pick([other for other, own in scope.variables.items() if own == type])
        if other == name:  # CPython before 3.11.4 compiles `a, a = b, c` wrongly.
            return self.assign(scope)
        return [f"{name}, {other} = {other}, {self.pick((name, self.expression(type, scope, 1)))}"]

    def store(self, scope):
        type = self.pick(self.palette)
        value = self.expression(self.pick(self.types) if self.risk("store") else type, scope, 1)
        if self.chance(0.4):
            return [
                f"{self.output(type, f'rows_{type}', 3)}[{self.me}, {self.index('3', 3, scope)}] = {value}"
            ]
        name = self.output(type, f"own_{type}")
        adds = type != "bool_" and self.hazard != "store" and self.chance(0.5)
        lines = [f"{name}[{self.me}] {'+=' if adds else '='} {value}"]
        if self.chance(0.4):
            self.arguments[f"alias_{type}"] = Same(name)
            lines += self.receive(scope, f"alias_{type}[{self.me}]", type)
        return lines

    def receive(self, scope, value, type):
        """Let a value affect some variable."""
        name, own = self.variable(scope)
        if own == MIXED:
            value = value if type == MIXED else cast(self.meeting[0], value)
            return [f"{name} = {self.pick(('{1}', 'operator.add({}, {})')).format(name, value)}"]
        if own != type:
            value = f"int(np.int32({value}))" if own == "int" else cast(own, value)
        return [f"{name} {'^=' if own.startswith('bool') else self.pick(('=', '+='))} {value}"]

    def declare_vector(self, scope):
        type, name, length = self.pick(self.palette), self.fresh("s"), self.pick((3, 2, 4))
        if self.chance(0.3) and not self.rebinds:
            length = 3
            lines = [f"{name} = {self.output(type, f'rows_{type}', 3)}[{self.me}]"]
        elif self.chance(0.4):
            length = self.pick((length, 9, 70))
            lines = [f"{name} = ka.private({length}, np.{type}, fill={self.literal(type)})"]
        else:
            lines = [f"{name} = np.array([{', '.join(self.leaf(type, scope) for _ in range(length))}])"]
        scope.vectors[name] = type, length
        if self.chance(0.7):
            other, how = self.fresh("s"), self.pick(("", "[::-1]", "[1:]", *[".copy()"] * (length <= 64)))
            scope.vectors[other] = type, length - (how == "[1:]")
            lines.append(f"{other} = {name}{how}")
        return lines

    def write_vector(self, scope):
        name = self.pick(list(scope.vectors))
        type, length = scope.vectors[name]
        other = self.pick([other for other, own in scope.vectors.items() if own == (type, length)])
        if length > 4 or self.chance(0.6):
            return [f"{self.element(name, scope)} = {self.expression(type, scope, 1)}"]
        if type in INTEGERS[:4] and self.chance(0.3):
            return self.receive(scope, f"{name}.sum()", "int64")
        return [
            self.pick((f"{name} += {other}", f"{name}[:] = {other}[::-1]", f"{name}[:] = {other} * {name}"))
        ]

    def rebind_vector(self, scope):
        name = self.pick(list(scope.vectors))
        type, length = scope.vectors[name]
        other = self.pick([other for other, own in scope.vectors.items() if own == (type, length)])
        values = [other, f"{other}[::-1]", f"{name} if {self.condition(scope, 0)} else {other}"]
        values += [f"{name} + {other}", f"{other}.copy()", f"{other} * {self.leaf(type, scope)}"] * (
            length <= 4
        )
        return [f"{name}, {other} = {other}, {name}" if self.chance(0.2) else f"{name} = {self.pick(values)}"]

    def declare_boxes(self, scope):
        self.fields, names = (
            (self.pick(self.palette), self.pick(self.palette)),
            [self.fresh("box"), self.fresh("box")],
        )
        lines = [f"{name} = {self.box(scope)}" for name in names]
        scope.boxes += names
        (scope.fixed if self.rebinds else scope.variables).update(
            {f"{name}.{field}": type for name in names for field, type in zip("ab", self.fields)}
        )
        return lines

    def box(self, scope):
        return f"Box({', '.join(self.leaf(type, scope) for type in self.fields)})"

    def rebind_box(self, scope):
        name, other = self.pick((scope.boxes, scope.boxes[::-1]))
        return [
            self.pick(
                (f"{name} = {self.box(scope)}", f"{name}, {other} = {other}, {name}", f"{name} = {other}")
            )
        ]

    def atomic(self, scope):
        if self.chance(0.5):
            type, op = (
                self.pick(_ATOMIC_INTEGERS),
                self.pick(("add", "sub", "min", "max", "and", "or", "xor")),
            )
            name = f"count_{op}_{type}"
            self.arguments.setdefault(name, self.data(type, (3,)))
            index = self.pick(("0", self.index("3", 3, scope)))
            return [f"ka.atomic_{op}({name}, {index}, {self.typed(type, scope)})"]
        type = self.pick((*_ATOMIC_INTEGERS, "float32", "float64"))
        op = self.pick(("swap", "min", "max", "cas", "load", *("add", "sub") * is_integer(type)))
        operands = [self.typed(type, scope) for _ in range({"cas": 2, "load": 0}.get(op, 1))]
        if op == "cas" and not is_integer(type):
            operands[0] = self.literal(type)  # The bits of a computed NaN are not promised.
        call = ", ".join([self.output(type, f"own_{type}"), f"({self.me})", *operands])
        return self.receive(scope, f"ka.atomic_{op}({call})", type)

    def typed(self, type, scope):
        return cast(type, self.expression(self.pick(self.types), scope, 1))

    def exit(self, scope):
        ways = ["break", "continue"] * 2 * scope.can_break
        if scope.can_return:
            ways.append(f"return {self.expression(scope.returns, scope, 1)}" if scope.returns else "return")
        if self.risk("control"):
            return [f"assert {self.condition(scope)}"]
        if not ways:
            return self.update(scope)
        return [f"if {self.condition(scope)}:", f"    {self.pick(ways)}"]

    def branch(self, scope):
        lines = [f"if {self.condition(scope)}:", *self.block(scope, together=False)]
        if self.chance(0.2):
            lines += [f"elif {self.condition(scope)}:", *self.block(scope, together=False)]
        lines += ["else:", *self.block(scope, together=False)] if self.chance(0.4) else []
        if self.risk("control"):
            name, type = self.variable(scope)
            maybe = self.fresh("maybe")
            lines.insert(1, f"    {maybe} = {name}")
            lines += [f"if {self.condition(scope)}:", *_indented(self.receive(scope, maybe, type))]
        return lines

    def iterable(self, scope):
        """Its text, its elements' type, and their span if that is known."""
        roll, (start, low, high) = self.random.randrange(9), self.affine(scope)
        if roll < 2:
            count = self.pick((3, 0, 1, 2, 5))
            text = self.pick(("range({})", "range({})", "reversed(range({}))")).format(count)
            return text, "int", (0, max(count - 1, 0))
        if roll < 4:
            return f"range({self.wild(scope)[0]} % {self.pick('345')})", "int", (0, 3)
        if roll == 4:
            self.arguments.setdefault("n", 3)
            return "range(n)", "int", (0, 4)
        if roll == 5:
            return f"range({start}, {start} + 3)", "int", (low, high + 2)
        if roll == 6:
            step = self.pick(("-2", "-1", f"-1 - {self.affine(scope)[0]} % 3"))
            return f"range({start} % 7, -2, {step})", "int", (-1, 6)
        type = self.pick(self.palette)
        if roll == 7:
            return f"({self.leaf(type, scope)}, {self.leaf(type, scope)})", type, None
        name = self.table(type)
        row = "[0]" * (len(self.arguments[name].shape) - 1)
        return f"{name}{row}[{start} % 5 : {self.pick(('4', '6:2', ':-1'))}]", type, None

    def for_loop(self, scope):
        (text, type, span), name, inner = (
            self.iterable(scope),
            self.fresh("k"),
            scope.nested(depth=scope.depth),
        )
        inner.fixed[name] = type
        inner.spans |= {name: span} if span else {}
        body = self.block(inner, together=False, can_break=True)
        heads = [f"{name} in {text}"] * 6 + [
            f"_, {name} in enumerate({text})",
            f"{name}, _ in zip({text}, range(2))",
        ]
        heads += [f"{name} in ka.unroll({text})"] * 3 * bool(re.fullmatch(r"range\([0-3]\)", text))
        return [f"for {self.pick(heads)}:", *body, *self.loop_else(scope)]

    def while_loop(self, scope):
        name, inner = self.fresh("k"), scope.nested(depth=scope.depth)
        inner.fixed[name], inner.spans[name] = "int", (0, 4)
        test = f"while {name} < {self.pick('234')} and {self.condition(inner)}:"
        body = self.block(inner, together=False, can_break=True)
        return [f"{name} = 0", test, f"    {name} += 1", *body, *self.loop_else(scope)]

    def loop_else(self, scope):
        return ["else:", *self.block(scope, together=False)] if self.chance(0.25) else []

    def call(self, scope):
        """A helper's parameters are the caller's names that it uses."""
        type, name = self.variable(scope)[1], self.fresh("helper")
        together = scope.together and self.chance(0.6)
        inner = scope.nested(returns=type, can_return=not together, can_break=False, together=together)
        body = [*self.block(inner), f"    return {self.expression(type, inner, 1)}"]
        outer = [*scope.variables, *scope.fixed, *scope.vectors, *scope.boxes, *self.arguments]
        outer += [line.split()[0] for line in self.prologue if "localmem" in line]
        used = set(re.findall(r"\w+", "\n".join(body)))
        signature = f"{name}({', '.join(known for known in outer if known in used)})"
        self.helpers += [f"def {signature}:", *body]
        return self.receive(scope, signature, type)

    # What all live items of a group do together

    def shared(self, scope):
        """An int that a group agrees on, though a compiler may be unable to tell."""
        self.arguments.setdefault("n", 3)
        counters = [name for name in scope.fixed if name.startswith("turn")]
        hidden = (
            "((lid + g) - lid)",
            f"(lid // {self.items} + g)",
            f"ka.group_reduce(max, {self.affine(scope)[0]})",
        )
        return self.pick(("g", "n", "(g + n)", *hidden, *counters, *counters))

    def group_branch(self, scope):
        if self.chance(0.25) and not scope.returns:
            return [
                f"if {self.condition(scope)}:",
                *self.block(scope, can_break=False),
                "else:",
                "    return",
            ]
        lines = [f"if {self.shared(scope)} % 2:", *self.block(scope)]
        return lines + (["else:", *self.block(scope)] if self.chance(0.4) else [])

    def group_loop(self, scope):
        name, inner = self.fresh("turn"), scope.nested(depth=scope.depth, can_break=False)
        count = self.pick(("2", f"{self.shared(scope)} % 3", f"{self.shared(scope)} % 3 + 1"))
        inner.fixed[name], inner.spans[name] = "int", (0, 3)
        if self.chance(0.6):
            lines = [f"for {name} in range({count}):"]
        else:
            lines = [f"{name} = {count}", f"while {name} > 0:", f"    {name} -= 1"]
        lines += self.block(inner)
        if self.chance(0.4):
            lines += [f"    if {self.shared(inner)} % 2:", f"        {self.pick(('break', 'continue'))}"]
        lines += _indented(self.pick((self.exchange, self.barrier))(inner.nested()))
        return lines + (["else:", *self.block(scope)] if self.chance(0.2) else [])

    def barrier(self, scope):
        if self.risk("control"):
            return [f"if {self.condition(scope)}:", "    ka.barrier()", "ka.barrier()"]
        return ["ka.barrier()"]

    def tile(self, type):
        name = f"tile_{type}"
        if not any(line.startswith(f"{name} ") for line in self.prologue):
            if self.options["padding"] == "run" and self.chance(0.5):
                first = [f"{name}[lid] = {cast(type, 'lid')}", "ka.barrier()"]
                self.prologue += [f"{name} = ka.localmem({self.items}, np.{type})", *first]
            else:
                self.prologue.append(
                    f"{name} = ka.localmem({self.items}, np.{type}, fill={self.literal(type)})"
                )
        return name

    def read_tile(self, name, type, scope):
        value = f"{name}[{self.index(str(self.items), self.items, scope)}]"
        return ["ka.barrier()", *self.receive(scope, value, type), "ka.barrier()"]

    def exchange(self, scope):
        type = self.pick(self.palette)
        name = self.tile(type)
        write = [f"{name}[lid] = {self.expression(type, scope, 1)}"]
        write = [f"if {self.condition(scope)}:", *_indented(write)] if self.chance(0.3) else write
        return write + self.read_tile(name, type, scope)

    def local_atomic(self, scope):
        type, op = self.pick(_ATOMIC_INTEGERS), self.pick(("add", "max", "xor"))
        name, index = self.tile(type), self.index(str(self.items), self.items, scope)
        return [
            f"ka.atomic_{op}({name}, {index}, {self.typed(type, scope)})",
            *self.read_tile(name, type, scope),
        ]

    def sub_group(self, scope):
        type = self.pick(self.types)
        value = self.expression(type, scope, 1)
        if self.chance(0.4):
            mask = self.pick("123")
            return self.receive(scope, f"ki.shfl_xor(ki.shfl_xor({value}, {mask}), {mask})", type)
        if is_integer(type):
            return self.receive(
                scope,
                f"ka.group_reduce(max, ki.sub_group_{self.pick(('reduce', 'scan'))}(max, {value}))",
                type,
            )
        op, vote = self.pick((("or_", "any"), ("and_", "all")))
        return self.receive(scope, f"ka.group_reduce(operator.{op}, ki.sub_group_{vote}({value}))", "bool")

    def combine(self, scope):
        type = self.pick(self.types)
        ops = ["lambda a, b: a", "lambda a, b: b"]
        ops += ["max", "min", "operator.xor", *["operator.add"] * (type not in WEAK)] * is_integer(type)
        value = self.expression(type, scope, 1)
        return self.receive(
            scope, f"ka.group_{self.pick(('reduce', 'scan'))}({self.pick(ops)}, {value})", type
        )
