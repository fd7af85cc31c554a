"""The types of value in `config.toml`. Each description completes the sentence "Set it to …" in an error."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from moorage.core import values
from moorage.core.rules import RULE_PATTERN

_HOST = r"(\[[0-9a-f:.]+\]|[\w.-]+)(:\d{1,5})?"

Seconds = Annotated[float, Meta(gt=0, le=10**9, description="a number of seconds above 0")]
Tokens = Annotated[int, Meta(ge=1, le=10**9, description="a whole number of tokens, such as 8192")]
Rate = Annotated[float, Meta(ge=0, le=10**9, description="US dollars for a million tokens")]
Text = Annotated[str, Meta(min_length=1, description="some text in quotes")]
Url = Annotated[
    str, Meta(pattern=rf"(?i)^https?://{_HOST}([/?]\S*)?$", description='an address such as "http://127.0.0.1:8080/v1"')
]
Proxy = Annotated[
    str,
    Meta(pattern=rf"(?i)^(https?|socks(4|5h?))://(\S+@)?{_HOST}/?$", description='"http://HOST:PORT" or "socks5://…"'),
]
Variable = Annotated[
    str, Meta(pattern=r"^[A-Za-z_]\w*$", description="the name of the variable that holds the key, not the key")
]
ModelName = Annotated[str, Meta(pattern=r"^[^/]+/.", description='"connection/model"')]
Api = Annotated[
    Literal["openai-chat", "openai-responses", "anthropic", "gemini"],
    Meta(description="one of openai-chat, openai-responses, anthropic, gemini"),
]
Effort = Annotated[values.Effort, Meta(description=f"one of {', '.join(get_args(values.Effort))}")]
Switch = Annotated[bool, Meta(description="true or false")]
CommandLine = Annotated[str | tuple[str, ...], Meta(description='a command, as "prog --flag" or ["prog", "--flag"]')]
RuleList = Annotated[
    tuple[Annotated[str, Meta(pattern=RULE_PATTERN)], ...],
    Meta(description='a list of rules such as "Bash(git status*)", "Read(.env)", "Edit(docs/**)" or "WebFetch(HOST)"'),
]
