"""Small charts and tables as HTML, for objects that draw themselves in a notebook. They need no plotting library."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from salvage.wording import percent

# They stay apart under colour blindness, on light and dark themes. Text and axes take the theme's own colour.
_COLORS = ("#0072b2", "#e69f00", "#999999")
_WIDTH = 640
_HEIGHT = 260
_LEFT = 80  # the room for the labels of the vertical axis
_TOP = 30
_BOTTOM = 220
_RIGHT = 620
_LABEL_WIDTH = 220
_LABEL_CHARACTERS = 30
_BAR_HEIGHT = 18


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join("<tr>" + "".join(f"<td>{escape(str(cell))}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def line_chart(lines: Mapping[str, Sequence[int]], marks: Sequence[tuple[int, int]], x_label: str, y_label: str) -> str:
    """Draw counts at x = 1, 2, ..., with the first line on top. `marks` are (x, y) points, numbered from 1."""
    count = max(map(len, lines.values()))
    highest = max((value for values in lines.values() for value in values), default=0) or 1

    def place(x: float, y: float) -> tuple[int, int]:
        left = _LEFT + (x - 1) / max(1, count - 1) * (_RIGHT - _LEFT)
        return round(left), round(_BOTTOM - y / highest * (_BOTTOM - _TOP))

    parts = [f'<path d="M{_LEFT},{_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="currentColor" opacity="0.4"/>']
    for position, (name, values) in reversed(list(enumerate(lines.items()))):
        color = _COLORS[position]
        pixels = dict.fromkeys(place(x, y) for x, y in enumerate(values, start=1))
        points = " ".join(f"{left},{top}" for left, top in pixels)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="2"/>')
        legend = _RIGHT - 120 * (len(lines) - position)
        parts.append(f'<rect x="{legend}" y="8" width="14" height="4" fill="{color}"/>' + _text(legend + 18, 14, name))
    for number, (x, y) in enumerate(marks, start=1):
        left, top = place(x, y)
        parts.append(f'<circle cx="{left}" cy="{top}" r="4" fill="{_COLORS[0]}"/>')
        parts.append(_text(left + 6, top - 5, str(number)))
    parts += [
        _text(0, 14, y_label),
        _text(_LEFT - 6, _TOP + 4, f"{highest:,}", "end"),
        _text(_LEFT - 6, _BOTTOM + 4, "0", "end"),
        _text(_LEFT, _BOTTOM + 16, "1", "middle"),
        _text(_RIGHT, _BOTTOM + 16, f"{count:,}", "middle"),
        _text((_LEFT + _RIGHT) // 2, _BOTTOM + 30, x_label, "middle"),
    ]
    return _svg(parts, _HEIGHT, f"{y_label} by {x_label}")


def share_bars(shares: Mapping[str, float], title: str) -> str:
    """Draw one labelled bar for each share from 0 to 1."""
    parts = [_text(0, 14, title)]
    full_width = _RIGHT - _LABEL_WIDTH - 40
    for position, (name, share) in enumerate(shares.items()):
        top = _TOP + position * _BAR_HEIGHT
        width = max(1, round(share * full_width))
        label = name if len(name) <= _LABEL_CHARACTERS else name[: _LABEL_CHARACTERS - 1] + "…"
        parts.append(_text(_LABEL_WIDTH - 6, top + 10, label, "end"))
        parts.append(f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{width}" height="12" fill="{_COLORS[0]}"/>')
        parts.append(_text(_LABEL_WIDTH + width + 6, top + 10, percent(share)))
    return _svg(parts, _TOP + len(shares) * _BAR_HEIGHT, title)


def _text(left: int, top: int, text: str, anchor: str = "start") -> str:
    return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="currentColor">{escape(text)}</text>'


def _svg(parts: Iterable[str], height: int, description: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'aria-label="{escape(description)}" font-size="12" style="max-width:100%">{"".join(parts)}</svg>'
    )
