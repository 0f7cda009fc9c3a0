"""Turns functions in the subset of `language` into LLVM text."""

import ast
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ... import ir
from ...writers.llvm import Module, Operand
from . import language
from .language import WORD, CInt, Record

_ARITHMETIC = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr",
}  # fmt: skip
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


def translate(exports: Sequence[Callable[..., Any]], triple: str) -> str:
    """A module with these functions, under their own names, and all that they call."""
    module, functions = Module(), list(exports)
    for function in functions:
        _Translator(module, function, functions, triple).define(function in exports)
    return str(module)


@functools.cache
def _definitions(module_name: str) -> dict[str, ast.FunctionDef]:
    loader: Any = sys.modules[module_name].__loader__
    tree = ast.parse(loader.get_source(module_name))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


def _symbol(function: Any) -> str:
    """Two modules may have private functions of one name."""
    return f"{function.__module__}.{function.__name__}" if function.__name__[0] == "_" else function.__name__


class _Translator:
    """Expressions become the text of an i64, and places the text of a pointer."""

    def __init__(self, module: Module, function: Any, needed: list[Any], triple: str) -> None:
        self.module, self.needed, self.triple = module, needed, triple
        self.definition = _definitions(function.__module__)[function.__name__]
        self.symbol = _symbol(function)
        self.globals = {"min": min, "max": max, **function.__globals__}
        self.variables: dict[str, str] = {}
        self.loops: list[tuple[str, str]] = []

    def define(self, exported: bool) -> None:
        names = [argument.arg for argument in self.definition.args.args]
        parameters = ", ".join(f"i64 %in.{name}" for name in names)
        linkage = "" if exported else "internal "
        self.code = self.module.function(f"{linkage}i64 @{self.symbol}({parameters}) nounwind")
        for name in names:
            self.store(ast.Name(name), f"%in.{name}")
        self.block(self.definition.body[ast.get_docstring(self.definition, clean=False) is not None :])
        self.code.terminate("ret i64 0")

    # Statements

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([target], value):
                self.store(target, self.value(value))
            case ast.AugAssign(target, op, value):
                self.store(target, self.value(ast.BinOp(target, op, value)))
            case ast.Return(value):
                code.terminate(f"ret i64 {self.value(value) if value else 0}")
            case ast.Break() | ast.Continue():
                code.jump(self.loops[-1][isinstance(node, ast.Break)])
            case ast.If(ast.Name(name), body, otherwise) if name not in self.variables:
                self.block(body if self.globals[name] else otherwise)
            case ast.If(test, body, otherwise):
                self.choose(test, lambda: self.block(body), lambda: self.block(otherwise))
            case ast.While(test, body, []):
                with self.loop(test):
                    self.block(body)
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []):
                self.count(target, [ast.Constant(0), *bounds][-2:], body)
            case ast.Match(subject, cases):
                self.switch(subject, cases)
            case _:
                raise NotImplementedError(ast.unparse(node))

    def choose(self, test: ast.expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        yes, no, after = map(self.code.new_label, ("then", "else", "after"))
        self.branch(test, yes, no)
        for label, emit in ((yes, then), (no, otherwise)):
            self.code.start(label)
            emit()
            self.code.jump(after)
        self.code.start(after)

    @contextlib.contextmanager
    def loop(self, test: ast.expr) -> Iterator[None]:
        head, body, after = map(self.code.new_label, ("head", "body", "after"))
        self.code.start(head)
        self.branch(test, body, after)
        self.code.start(body)
        self.loops.append((head, after))
        yield
        self.loops.pop()
        self.code.jump(head)
        self.code.start(after)

    def count(self, target: ast.expr, bounds: list[ast.expr], body: list[ast.stmt]) -> None:
        counter, stop = self.temporary(), self.temporary()
        for variable, bound in zip((counter, stop), bounds):
            self.store(variable, self.value(bound))
        with self.loop(ast.Compare(counter, [ast.Lt()], [stop])):
            self.store(target, self.value(counter))
            self.block([ast.AugAssign(counter, ast.Add(), ast.Constant(1)), *body])

    def switch(self, subject: ast.expr, cases: list[Any]) -> None:
        after, labels = self.code.new_label("after"), [self.code.new_label("case") for _ in cases]
        table: list[str] = []
        default = after
        for case, label in zip(cases, labels):
            if isinstance(case.pattern, ast.MatchAs):
                default = label
            else:
                choices = getattr(case.pattern, "patterns", [case.pattern])
                table += (f"i64 {self.value(choice.value)}, label %{label}" for choice in choices)
        self.code.terminate(f"switch i64 {self.value(subject)}, label %{default} [{' '.join(table)}]")
        for case, label in zip(cases, labels):
            self.code.start(label)
            self.block(case.body)
            self.code.jump(after)
        self.code.start(after)

    def branch(self, test: ast.expr, yes: str, no: str) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self.branch(operand, no, yes)
            case ast.BoolOp(op, [*leading, last]):
                for operand in leading:
                    more = self.code.new_label("more")
                    self.branch(operand, *((more, no) if isinstance(op, ast.And) else (yes, more)))
                    self.code.start(more)
                self.branch(last, yes, no)
            case ast.Compare(left, [op], [right]):
                holds = f"icmp {_COMPARISONS[type(op)]} i64 {self.value(left)}, {self.value(right)}"
                self.code.branch(self.code.value(ir.BOOL, 0, holds), yes, no)
            case _:
                self.branch(ast.Compare(test, [ast.NotEq()], [ast.Constant(0)]), yes, no)

    # Places

    def temporary(self) -> ast.Name:
        return ast.Name(self.code.new_label("temporary"))

    def place(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                if name not in self.variables:
                    self.variables[name] = self.code.slot("i64")
                return self.variables[name]
            case ast.Attribute(record, field):
                return self.element(record, str(Record.OFFSETS[field] // WORD))
            case ast.Subscript(words, index):
                return self.element(words, self.value(index))
        raise NotImplementedError(ast.unparse(node))

    def element(self, base: ast.expr, index: str) -> str:
        pointer = self.code.assign(f"inttoptr i64 {self.value(base)} to ptr")
        return self.code.assign(f"getelementptr i64, ptr {pointer}, i64 {index}")

    def store(self, target: ast.expr, value: str) -> None:
        self.code.emit(f"store i64 {value}, ptr {self.place(target)}")

    # Expressions

    def known(self, node: ast.expr) -> Any:
        """What a literal, a global, its attribute or a product of those is. None for anything else."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self.variables:
                return self.globals[name]
            case ast.BinOp(left, ast.Mult(), right) if self.known(left) and self.known(right):
                return self.known(left) * self.known(right)
            case ast.Attribute(owner, name) if self.known(owner) is not None:
                return getattr(self.known(owner), name)
        return None

    def value(self, node: ast.expr) -> str:
        if (constant := self.known(node)) is not None:
            return str(int(constant))
        match node:
            case ast.BinOp(left, op, right):
                return self.code.assign(
                    f"{_ARITHMETIC[type(op)]} i64 {self.value(left)}, {self.value(right)}"
                )
            case ast.UnaryOp(ast.USub(), operand):
                return self.value(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.Compare(_, [_], _) | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self.value(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))
            case ast.IfExp(test, then, otherwise):
                result = self.temporary()
                self.choose(
                    test,
                    lambda: self.store(result, self.value(then)),
                    lambda: self.store(result, self.value(otherwise)),
                )
                return self.value(result)
            case ast.Call(callee, args, []):
                return self.call(self.known(callee), args)
        return self.code.assign(f"load i64, ptr {self.place(node)}")

    def call(self, callee: Any, args: list[ast.expr]) -> str:
        if isinstance(callee, type):
            return self.value(args[0])
        if callee.__module__ in (language.__name__, "builtins"):
            return self.intrinsic(callee.__name__, args)
        words = [f"i64 {self.value(arg)}" for arg in args]
        assert len(words) == callee.__code__.co_argcount, callee
        if hasattr(callee, "is_external"):
            return self.call_external(callee, words)
        if callee not in self.needed:
            self.needed.append(callee)
        return self.code.assign(f"call i64 @{_symbol(callee)}({', '.join(words)})")

    def call_external(self, callee: Any, words: list[str]) -> str:
        returns = {None: "void", CInt: "i32", float: "double"}.get(callee.__annotations__["return"], "i64")
        result = self.code.call(returns, callee.__name__, *words)
        widening = {"i32": "sext", "double": "bitcast"}.get(returns)
        return self.code.assign(f"{widening} {returns} {result} to i64") if widening else result

    def intrinsic(self, name: str, args: list[ast.expr]) -> str:
        code, assign = self.code, self.code.assign
        if name == "address":
            return assign(f"ptrtoint ptr {self.place(args[0])} to i64")
        if name.startswith("atomic"):
            return self.atomic(name, self.place(args[0]), [self.value(arg) for arg in args[1:]])
        words = [Operand(ir.I64, 0, self.value(arg)) for arg in args]
        match name:
            case "min" | "max":
                return code.intrinsic(f"s{name}", *words).text
            case "stack":
                return assign(f"ptrtoint ptr {code.slot(f'[{words[0].text} x i8]', 16)} to i64")
            case "lasting":
                symbol = f"@lasting.{len(self.module.lines)}"
                self.module.lines.append(
                    f"{symbol} = internal global [{words[0].text} x i8] zeroinitializer, align 16"
                )
                return assign(f"ptrtoint ptr {symbol} to i64")
            case "call":
                function = assign(f"inttoptr {words[0]} to ptr")
                return assign(f"call i64 {function}({', '.join(map(str, words[1:]))})")
            case "low_half":
                return assign(f"sext i32 {assign(f'trunc {words[0]} to i32')} to i64")
            case "narrow_float":
                single = assign(f"fptrunc double {assign(f'bitcast {words[0]} to double')} to float")
                return assign(f"zext i32 {assign(f'bitcast float {single} to i32')} to i64")
            case "product_overflows":
                return self.flag_of(code.call("{i64, i1}", "llvm.smul.with.overflow.i64", *words))
            case "pause" if self.triple.startswith("x86"):
                return code.call("void", "llvm.x86.sse2.pause")
            case "pause" if self.triple.startswith(("aarch64", "arm64")):
                return code.call("void", "llvm.aarch64.hint", "i32 1")
            case "pause":
                return ""
        raise NotImplementedError(name)

    def atomic(self, name: str, place: str, words: list[str]) -> str:
        if name == "atomic_load":
            return self.code.assign(f"load atomic i64, ptr {place} seq_cst, align 8")
        if name == "atomic_replace":
            exchange = f"cmpxchg ptr {place}, i64 {words[0]}, i64 {words[1]} seq_cst seq_cst, align 8"
            return self.flag_of(self.code.assign(exchange))
        op = "add" if name == "atomic_add" else "xchg"
        return self.code.assign(f"atomicrmw {op} ptr {place}, i64 {words[0]} seq_cst, align 8")

    def flag_of(self, pair: str) -> str:
        flag = self.code.assign(f"extractvalue {{i64, i1}} {pair}, 1")
        return self.code.assign(f"zext i1 {flag} to i64")
