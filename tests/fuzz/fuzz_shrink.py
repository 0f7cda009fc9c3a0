"""Makes a failing case small, by edits to its syntax tree that keep it failing in the same way."""

import ast


def shrink(text, still_fails, attempts=300):
    tried, position, idle = {text}, 0, 0
    candidates = _candidates(text)
    while idle < len(candidates) and attempts:
        position %= len(candidates)
        candidate = candidates[position]
        if candidate not in tried and len(candidate) < len(text):
            tried.add(candidate)
            attempts -= 1
            if still_fails(candidate):
                text, candidates, idle = candidate, _candidates(candidate), 0
                continue
        position, idle = position + 1, idle + 1
    return text


def _candidates(text):
    """Those that drop statements, last first, and then those that simplify expressions."""
    tree = ast.parse(text)
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    nodes = [node for function in functions[::-1] for node in ast.walk(function)]
    results = [text.partition("CHANGES")[0]]
    for edits in (_statement_edits, _expression_edits):
        for node in nodes:
            for field, old in ast.iter_fields(node):
                for new in edits(node, field, old):
                    setattr(node, field, new)
                    results.append(ast.unparse(tree))
                    setattr(node, field, old)
    return _Tidied(results)


class _Tidied(list):
    def __getitem__(self, position):
        return _without_unused(super().__getitem__(position))


def _statement_edits(node, field, block):
    if field not in ("body", "orelse") or not isinstance(block, list):
        return
    for k in reversed(range(len(block))):
        for replacement in (
            [],
            *filter(None, (getattr(block[k], name, None) for name in ("body", "orelse"))),
        ):
            yield block[:k] + replacement + block[k + 1 :] or ([ast.Pass()] if field == "body" else [])


def _expression_edits(node, field, value):
    if isinstance(value, ast.expr) and field != "func":
        yield from _simpler(value)
    elif field in ("args", "elts", "values", "comparators") and isinstance(value, list):
        for k, entry in enumerate(value):
            yield from ([*value[:k], new, *value[k + 1 :]] for new in _simpler(entry))


def _simpler(node):
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.BoolOp | ast.IfExp | ast.Compare):
        yield from (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
    elif isinstance(node, ast.Call) and not ast.unparse(node.func).startswith("ka."):
        yield from node.args
    elif isinstance(node, ast.Subscript) and isinstance(node.value, ast.Tuple):
        yield from node.value.elts
    if isinstance(node, ast.BinOp | ast.Compare | ast.IfExp | ast.BoolOp):
        yield ast.Constant(1)


def _without_unused(text):
    """Drop the helpers and arguments that nothing names."""
    tree = ast.parse(text)
    used = {getattr(node, "id", getattr(node, "value", None)) for node in ast.walk(tree)} | {
        "kernel",
        "program",
    }
    tree.body = [node for node in tree.body if getattr(node, "name", "kernel") in used]
    for node in tree.body:
        if getattr(node, "name", None) == "kernel":
            node.args.args = [arg for arg in node.args.args if arg.arg in used]
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            node.value.keywords = [keyword for keyword in node.value.keywords if keyword.arg in used]
    return ast.unparse(tree) + "\n"
