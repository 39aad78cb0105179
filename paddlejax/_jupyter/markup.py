"""What the displays share. They use no script and no style sheet, and take their text colour from the page."""

from __future__ import annotations

import html

from paddlejax._core.errors import printable

BLUE, ORANGE, GREEN = "#3b8eea", "#e8833a", "#2fa36b"  # Each can be read on white and on black.
_BOX = (
    "font:12px/1.7 ui-monospace,Menlo,Consolas,monospace;display:inline-block;box-sizing:border-box;max-width:100%;"
    "padding:6px 12px;border:1px solid #8885;border-radius:6px;white-space:nowrap;overflow:auto"
)


def text(value: object, limit: int = 80) -> str:
    """`value` as one line of at most `limit` characters, which is never read as markup."""
    line = printable(str(value).replace("\n", " "))
    return html.escape(line if len(line) <= limit else f"{line[: limit - 1]}…")


def faint(markup: str) -> str:
    return f'<span style="opacity:.7">{markup}</span>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def card(title: str, facts: list[str], body: str = "") -> str:
    """A heading above `body`, which is markup and scrolls if it is long."""
    heading = f"<b>{text(title)}</b> {faint(' · '.join(text(fact) for fact in facts if fact))}"
    return f'<div style="{_BOX}">{heading}<div style="max-height:480px;overflow:auto">{body}</div></div>'
