"""An outside agent that does what the file `script` in its folder says, and writes all that it hears to `heard`.

A script has the agent's `capabilities`, what `session/new` adds (`opened`), `errors` by method, and a list of
`prompts`: for each, the steps to take, each a name of a function below with its arguments.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
SESSION = f"s{os.getpid()}"


def script():
    return json.loads((FOLDER / "script").read_text())


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def hear():
    if not (line := sys.stdin.readline()):
        sys.exit(0)
    with (FOLDER / "heard").open("a") as heard:
        heard.write(f"{os.getpid()} {line}")
    message = json.loads(line)
    if message.get("method") == "session/set_mode":
        is_refused = message["params"]["modeId"] in script().get("refused_modes", ())
        send(
            id=message["id"], **({"error": {"code": -32603, "message": "Untrusted"}} if is_refused else {"result": {}})
        )
    return message


def update(kind, fields):
    send(method="session/update", params={"sessionId": SESSION, "update": {"sessionUpdate": kind, **fields}})


def say(text, kind="agent_message_chunk"):
    update(kind, {"content": {"type": "text", "text": text}})


def run(command):
    subprocess.Popen(command, shell=True, stdin=subprocess.DEVNULL).wait()


def ask(call):
    """Asks for a call, and ends it as the answer says."""
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    send(
        id="ask",
        method="session/request_permission",
        params={"sessionId": SESSION, "toolCall": call, "options": options},
    )
    is_cancelled = False
    while (reply := hear()).get("id") != "ask":
        is_cancelled |= reply.get("method") == "session/cancel"
    if (chosen := reply["result"]["outcome"].get("optionId")) is None:
        return "cancelled" if is_cancelled else await_cancel()
    status = "completed" if chosen == "allow_once" else "failed"
    return update("tool_call_update", {"toolCallId": call["toolCallId"], "status": status, "rawOutput": chosen})


def await_cancel():
    while hear().get("method") != "session/cancel":
        pass
    return "cancelled"


def stop(reason):
    return reason


def prompt(key):
    number = (FOLDER / "heard").read_text().count('"method":"session/prompt"') - 1
    for name, *arguments in script()["prompts"][number]:
        if reason := globals()[name](*arguments):
            return send(id=key, result={"stopReason": reason})
    return send(
        id=key, result={"stopReason": "end_turn", "usage": {"totalTokens": 9, "inputTokens": 7, "outputTokens": 2}}
    )


print("A banner, which is not JSON.", flush=True)
while True:
    request = hear()
    method, key = request.get("method"), request.get("id")
    if method in script().get("errors", {}):
        send(id=key, error=script()["errors"][method])
    elif method == "initialize":
        send(id=key, result={"protocolVersion": 1, "agentCapabilities": script().get("capabilities", {})})
    elif method == "session/new":
        SESSION += "+"
        send(id=key, result={"sessionId": SESSION, **script().get("opened", {})})
    elif method == "session/load":
        SESSION = request["params"]["sessionId"]
        say("A replay.")
        send(id=key, result=script().get("opened", {}))
    elif method == "session/set_config_option":
        is_offered = request["params"]["value"] in json.dumps(script()["opened"]).split('"')
        send(
            id=key,
            **({"result": {"configOptions": []}} if is_offered else {"error": {"code": -32602, "message": "No"}}),
        )
    elif method == "session/prompt":
        prompt(key)
