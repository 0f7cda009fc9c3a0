"""Remarks as a page: those on the whole kernel, then each line's, then what to do."""

import linecache
import textwrap
from collections.abc import Iterable

from ...passes.remarks import Remark
from .places import quoted

_WIDTH = 110


def render(title: str, remarks: Iterable[Remark]) -> str:
    by_line: dict[tuple[str, int, str] | None, dict[str, None]] = {None: {}}
    advice: dict[str, None] = {}
    for position, topic, text, hint in sorted(
        remarks, key=lambda each: each.position and each.position[:4] or ()
    ):
        line = position and (position.file, position.line, position.function)
        by_line.setdefault(line, {})[f"{topic}: {text.replace('{}', quoted(position), 1)}"] = None
        if hint:
            advice[f"{topic}: {hint}"] = None
    sections = [[title, *_listed(by_line.pop(None))]]
    for (file, number, function), texts in sorted(by_line.items()):  # type: ignore[misc]
        source = linecache.getline(file, number).strip()
        head = [f'File "{file}", line {number}, in {function}', *[f"    {source}"] * bool(source)]
        sections.append([*head, *_listed(texts)])
    if advice:
        sections.append(["What to do", *_listed(advice)])
    elif not by_line:
        sections.append(["Nothing was found that would slow it."])
    return "\n\n".join(map("\n".join, sections))


def _listed(texts: Iterable[str]) -> list[str]:
    return [
        textwrap.fill(text, _WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False)
        for text in texts
    ]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
