"""The text that goes with a function: its own code, and nothing else of its file."""

import ast
import functools
import io
import tokenize

from ..syntax import FunctionNode, first_line


@functools.lru_cache(maxsize=256)
def excerpt(node: FunctionNode, text: str) -> str:
    """A module with `node` at the same lines and columns as in `text`, less its decorators and comments."""
    own = text.encode().split(b"\n")[node.lineno - 1 : node.end_lineno]  # Columns count bytes.
    own[-1] = own[-1][: node.end_col_offset]
    lines = [b""] * (node.lineno - 1)
    if isinstance(node, ast.Lambda):
        own[0] = (b"(".ljust(node.col_offset) if node.col_offset else b"") + own[0][node.col_offset :]
        if lines and not node.col_offset:
            lines[-1] = b"("
        own[-1] += b")" if lines or node.col_offset else b""
    else:
        start = first_line(node) - 1
        if node.decorator_list:
            lines[start] = own[0][: node.col_offset] + b"@..."
        if own[0][: node.col_offset].strip(b"\f"):
            lines[start - 1] = b"if ...:"
    return _without_comments(b"\n".join([*lines, *own, b""]).decode())


def _without_comments(text: str) -> str:
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT:
            line, column = token.start
            lines[line - 1] = lines[line - 1][:column].rstrip()
    return "\n".join(lines)
