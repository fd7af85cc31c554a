"""A conversation as a Markdown document."""

import json
import re
from collections.abc import Iterable, Iterator

from moorage.protocol.items import CallItem, Item, MessageItem, NoticeItem, ReplyItem, TurnEndItem


def as_markdown(title: str, items: Iterable[Item]) -> str:
    return "\n\n".join([f"# {title}", *_paragraphs(items)]) + "\n"


def fenced(text: str, language: str = "") -> str:
    """The fence is longer than any in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", text))])
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def _paragraphs(items: Iterable[Item]) -> Iterator[str]:
    speaker = None
    for item in items:
        if isinstance(item, ReplyItem | CallItem) and item.model not in (speaker, ""):
            speaker = item.model
            yield f"## {speaker}"
        match item:
            case MessageItem():
                speaker = None
                yield from (f"## {item.sender or 'User'}", item.text.strip() + " *(image)*" * len(item.images))
                yield from (f"{file.name}:\n\n{fenced(file.text)}" for file in item.files)
            case ReplyItem() if item.text.strip():
                yield item.text.strip()
            case CallItem():
                yield f"**{item.tool}** ({item.status})"
                if item.arguments:
                    yield fenced(json.dumps(item.arguments, ensure_ascii=False), "json")
                elif item.title:
                    yield fenced(item.command or item.title)
                yield fenced(item.diff, "diff") if item.diff else fenced(item.output)
            case NoticeItem(topic="undo" | "redo" | "compaction"):
                yield f"*{item.text}*"
            case TurnEndItem() if item.outcome != "completed":
                yield f"*{item.text}*"
            case _:
                pass
