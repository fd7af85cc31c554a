"""How an interaction is put to a person, and the answer that each choice sends."""

from msgspec.structs import replace

from moorage.core.values import Answer, Interaction
from moorage.protocol.items import PromptChoice, PromptItem

_ALLOW = PromptChoice(name="yes", label="Yes", answer=Answer(allow=True))
_DENY = PromptChoice(name="no", label="No", answer=Answer(allow=False))
_DECLINE = replace(_DENY, label="Decline")
_LASTING = (
    PromptChoice(name="session", label="Yes, for the rest of this session", answer=Answer(allow=True, scope="session")),
    PromptChoice(name="always", label="Yes, always in this project", answer=Answer(allow=True, scope="project")),
)
_PLAN_CHOICES = (
    replace(_ALLOW, label="Yes, in auto mode"),
    PromptChoice(name="auto-edit", label="Yes, and ask before commands", answer=Answer(allow=True, mode="auto-edit")),
    PromptChoice(name="ask", label="Yes, and ask before commands and edits", answer=Answer(allow=True, mode="ask")),
    replace(_DENY, label="No, keep planning"),
)


def prompt_item_id(interaction_id: str) -> str:
    return f"prompt:{interaction_id}"


def prompt_for(asked: Interaction) -> PromptItem:
    """The body is never shortened, since a person must see all that they approve."""
    blank = PromptItem(
        id=prompt_item_id(asked.id), turn_id=asked.turn_id, interaction=asked, heading=asked.title, body=asked.detail
    )
    prompt = _worded(blank, asked)
    noun = "rule" if len(asked.rules) == 1 else "rules"
    rules = f"Allowing it for the session or always adds the {noun} {', '.join(asked.rules)}." if asked.rules else ""
    return replace(
        prompt,
        heading=f"{asked.agent}: {prompt.heading}" if asked.agent else prompt.heading,
        notes=tuple(filter(None, (*prompt.notes, asked.reason, rules))),
    )


def _worded(prompt: PromptItem, asked: Interaction) -> PromptItem:
    if asked.questions:
        heading = "Question" if len(asked.questions) == 1 else "Questions"
        return replace(prompt, heading=heading, body="", input="answers", placeholder="Type your answer")
    if link := asked.link:
        notes = (link.hint, f"The agent asks for {link.access} access.", "`moorage pair` there gives the code.")
        return replace(prompt, notes=notes, choices=(_DECLINE,), input="link")
    if asked.kind == "secret":
        return replace(
            prompt,
            heading=f"The agent asks for a secret: {asked.title}",
            notes=("The agent can pass it to commands, in whose output it is masked.",),
            choices=(_DECLINE,),
            input="secret",
            placeholder="Type or paste it here. The model never sees it",
        )
    if asked.kind == "plan":
        return replace(
            prompt,
            heading="Carry out this plan?",
            format="markdown",
            notes=("The session then leaves read-only mode.",),
            choices=_PLAN_CHOICES,
            placeholder="Or say what to change",
        )
    choices = (_ALLOW, *(_LASTING if asked.rules else ()), _DENY)
    prompt = replace(prompt, choices=choices, placeholder="Or say what to do instead")
    if asked.tool == "Bash":
        return replace(prompt, heading="Run this command?", body=asked.detail or asked.title, format="command")
    heading = f"Allow {asked.tool} {asked.title}?" if asked.tool else asked.title
    return replace(prompt, heading=heading, format="diff" if asked.detail.startswith("--- ") else "code")
