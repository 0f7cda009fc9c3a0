"""Random expressions whose type depends on the path taken. CPython says what they give.

They keep clear of the two merges that the language allows to differ: no variable is a total, and no constant
that is exact in a narrow float meets one, unless it is then used only once.
"""

from fuzz_expressions import INTEGERS, Expressions, cast, is_float

MIXED = "mixed"

_MEETINGS = (
    *("({0} if {test} else {1})",) * 3,
    *("min({0}, {1})", "max({0}, {1})", "({0} and {1})", "({0} or {1})"),
    *("({0}, {1}, {0})[{index}]", "(Box({0}, 1) if {test} else Box({1}, 2)).a"),
    *("next((z for z in ({0},) if {test}), {1})", "max(({0} for _ in range({index})), default={1})"),
)


class Merges(Expressions):
    def __init__(self, random):
        super().__init__(random)
        self.meeting = []
        """The types that meet in this program, if any do."""
        if self.chance(0.4):
            numpy = ["uint64"] if "uint64" in self.palette else self.palette
            weak = self.pick((["int"], ["int"], ["float"], ["int", "float"], ["int", "bool"], []))
            self.meeting = [*numpy, *weak]
        self.narrow = bool({"float16", "float32"} & set(self.meeting))

    def expression(self, type, scope, depth=2):
        if type == MIXED:
            return f"({self.mixed(scope, depth, not self.narrow)},)[0]"  # So that it makes no total.
        if not self.meeting or depth <= 0 or not self.chance(0.25):
            return super().expression(type, scope, depth)
        if self.narrow and self.chance(0.5):
            value = self.computed(self.met(scope, 0, True), self.simple(scope, True))
        else:
            value = self.mixed(scope, depth, not self.narrow)
        if type.startswith("bool") and self.chance(0.7):
            value += f" {self.pick(('<', '==', '>='))} {self.simple(scope, True)}"
        return f"int(np.int32({value}))" if type == "int" else cast(type, value)

    def mixed(self, scope, depth, constants):
        roll = self.random.randrange(8)
        if depth <= 0 or roll == 0:
            return self.simple(scope, constants)
        if roll < 4:
            return self.met(scope, depth - 1, constants)
        first, second = (self.mixed(scope, depth - 1, constants) for _ in range(2))
        if roll == 4 and self.chance(0.5):
            return f"sum(({first} for _ in range({self.affine(scope)[0]} % 3)), {second})"
        return self.computed(first, second)

    def met(self, scope, depth, constants):
        first, second = (self.mixed(scope, depth, constants) for _ in range(2))
        index = f"({self.affine(scope)[0]} % 3)"
        return self.pick(_MEETINGS).format(first, second, test=self.condition(scope, 0), index=index)

    def computed(self, first, second):
        """An operation that all the types have."""
        templates = [
            "({} + {})",
            "({} * {})",
            "({} * {})",
            "abs({})",
            "({} // ({} or 3))",
            "({} % ({} or 3))",
        ]
        templates += ["({} - {})", "(-{})"] * ("bool_" not in self.meeting)
        has_floats = any(map(is_float, self.meeting))
        templates += ["({} / {})"] if has_floats else ["({} ^ {})", "({} & {})"]
        return self.pick(templates).format(first, second)

    def simple(self, scope, constants):
        names = [name for name, type in scope.variables.items() if type == MIXED]
        if names and self.chance(0.5):
            return self.pick(names)
        type = self.pick(self.meeting)
        if type not in ("int", "float", "bool"):
            return self.leaf(type, scope)
        if constants and self.chance(0.6):
            literals = {"int": ("1", "3", "100", "100", "300", "16777217"), "bool": ("True",)}
            exact = {"int": ("0", "0"), "float": ("0.0", "0.5"), "bool": ("False",)}[type] * (not self.narrow)
            return self.pick(literals.get(type, ("0.1", "(-1e-60)", "1700000001.3")) + exact)
        name = self.table(source := self.pick(self.palette))
        value = f"{name}.flat[{self.affine(scope)[0]} % {name}.size]"
        if type == "int":
            value = value if source in INTEGERS else f"np.int32({value})"
            return f"int({value})" if self.chance(0.2) else f"(int({value}) & 127)"
        return self.parameter("float") if type == "float" and self.chance(0.3) else cast(type, value)
