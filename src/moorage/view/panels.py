"""A panel as plain text."""

from moorage.protocol.items import Panel


def panel_text(panel: Panel) -> str:
    lines = []
    for row in panel.rows:
        inset = "  " * row.depth
        lines += [f"{inset}[{row.status or row.state}] {row.text}", *(f"{inset}  {line}" for line in row.details)]
    return "\n".join(lines)
