"""A bar chart of speed ratios, as SVG."""

import math
from collections.abc import Mapping
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 720, 190, 50, 44, 22
_WIN, _LOSS = "#2b7bba", "#d1603d"


def ratio_chart(title: str, ratios: Mapping[str, float]) -> str:
    """Bars on a logarithmic axis, going right from 1 for a win and left for a loss."""
    low = math.floor(math.log2(min(0.5, *ratios.values())))
    high = math.ceil(math.log2(max(2, *ratios.values())))
    bottom = _TOP + _ROW * len(ratios)

    def x(ratio: float) -> float:
        return round(_LEFT + (math.log2(ratio) - low) / (high - low) * (_WIDTH - _LEFT - _RIGHT), 1)

    parts = ['<rect width="100%" height="100%" fill="white"/>', _text(12, 24, title, "start")]
    for tick in (2.0**power for power in range(low, high + 1)):
        colour = "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick)} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(x(tick), bottom + 18, f"{tick:g}×", "middle"))
    for row, (name, ratio) in enumerate(ratios.items()):
        y, (left, right) = _TOP + _ROW * row, sorted((x(1), x(ratio)))
        colour = _WIN if ratio >= 1 else _LOSS
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="15" fill="{colour}"/>')
        parts += _text(_LEFT - 12, y + 12, name, "end"), _text(right + 5, y + 12, f"{ratio:.2f}", "start")
    size = f'width="{_WIDTH}" height="{bottom + 30}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>", ""])


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'
