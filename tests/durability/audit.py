"""The promise, as checks of a finished session's log against what really happened."""

import json
import re
from collections import Counter

from moorage import protocol as p
from tests.rig import of_type

TOKEN = re.compile(r"[\w.-]+\.(?:run|edit)\b")


def audit(log, effects, acknowledged, *, lost_keeper):
    """`effects` counts the tokens that commands and edits left in files. Returns a tally of what was checked."""
    assert [event.seq for event in log] == list(range(1, len(log) + 1)), "the log has a gap"

    def ids(kind, field):
        return [getattr(event, field) for event in of_type(log, kind)]

    turns = ids(p.TurnStarted, "turn_id")
    assert ids(p.TurnEnded, "turn_id") == turns == list(dict.fromkeys(turns)), "a turn did not end exactly once"
    assert ids(p.ModelFinished, "request_id") == ids(p.ModelRequested, "request_id"), "an attempt was not recorded"
    stopped = set(ids(p.TurnStopping, "turn_id"))
    for end in of_type(log, p.TurnEnded):
        assert end.outcome == ("cancelled" if end.turn_id in stopped else "completed"), end

    taken, withdrawn = ids(p.UserMessage, "message_id"), ids(p.MessageWithdrawn, "message_id")
    answered = [event.interaction_id for event in of_type(log, p.InteractionClosed) if event.answer]
    for command in acknowledged:
        match command:
            case p.TurnStart() | p.MessageSend():
                assert (taken + withdrawn).count(command.command_id) == 1, f"{command} was lost or doubled"
            case p.MessageWithdraw():
                assert command.message_id in withdrawn, f"{command} was lost"
            case p.InteractionAnswer():
                assert answered.count(command.interaction_id) == 1, f"{command} was lost or doubled"

    calls = {call.id: call for message in of_type(log, p.AssistantMessage) for call in message.calls}
    assert sorted(ids(p.ToolFinished, "call_id")) == sorted(calls), "a call does not have exactly one result"
    assert max(effects.values(), default=0) <= 1, f"an effect happened twice: {effects.most_common(1)}"
    tally = Counter({"turns": len(turns)})
    for result in of_type(log, p.ToolFinished):
        tally[f"calls {result.status}"] += 1
        allowed = {"ok"} | ({"cancelled"} if result.turn_id in stopped else set())
        assert result.status in allowed | ({"unknown"} if lost_keeper and result.name == "Bash" else set()), result
        for token in set(TOKEN.findall(" ".join(map(str, json.loads(calls[result.call_id].arguments).values())))):
            if result.status == "ok":
                assert effects[token] == 1, f"{token} was reported, but did not happen"
                assert result.name != "Bash" or token in result.text, f"the output of {token} was lost"
            elif result.text.startswith(("Not run", "Stopped:")):
                assert effects[token] == 0, f"{token} happened, but was reported as not run"
    return tally
