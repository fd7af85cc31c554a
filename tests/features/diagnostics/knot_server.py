"""A language server that publishes an error for each line with the word BAD. Its argument chooses a fault."""

import json
import os
import sys
import threading
import time
from pathlib import Path

FAULT = sys.argv[1] if sys.argv[1:] else ""
LOADED = threading.Event()
TEXTS = {}


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.flush()


def surroundings():
    try:
        Path("written-by-the-server").touch()
    except OSError:
        wrote = False
    else:
        wrote = True
    return f"wrote={wrote} network={Path('/proc/self/ns/net').readlink()} key={os.environ.get('STRIPE_SECRET_KEY')}"


def wait_for_go():
    while not Path("go").exists():
        time.sleep(0.02)


def load():
    """Like rust-analyzer, it answers with no errors until it has loaded the project."""
    wait_for_go()
    LOADED.set()
    send(method="experimental/serverStatus", params={"quiescent": True, "health": "ok"})


def diagnostics(text):
    said = surroundings() if FAULT == "curious" else None
    found = [
        {"range": {"start": {"line": number, "character": 0}}, "message": said or f"cannot use {line}", "severity": 1}
        for number, line in enumerate(text.split("\n"))
        if "BAD" in line
    ]
    warning = {"range": {"start": {"line": 0, "character": 0}}, "message": f"only a warning {len(text)}", "severity": 2}
    return [*found, warning]


def publish(document, text):
    TEXTS[document["uri"]] = text
    if FAULT == "loads":
        return
    if FAULT == "slow":
        wait_for_go()
    parameters = {"uri": document["uri"], "version": document["version"], "diagnostics": diagnostics(text)}
    send(method="textDocument/publishDiagnostics", params=parameters)


if FAULT == "exits":
    sys.exit("no licence was found")
if FAULT == "babbles":
    print("Content-Length: 5\r\n\r\nhello", flush=True)
while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    given = message.get("params")
    match message.get("method"):
        case "initialize" if FAULT == "loads":
            about = {"capabilities": {"diagnosticProvider": {}}, "serverInfo": {"name": "rust-analyzer"}}
            send(id=message["id"], result=about)
            threading.Thread(target=load, daemon=True).start()
        case "initialized" if FAULT == "complains":
            send(method="window/showMessage", params={"type": 1, "message": "Failed to load the project."})
        case "textDocument/diagnostic":
            items = diagnostics(TEXTS[given["textDocument"]["uri"]]) if LOADED.is_set() else []
            send(id=message["id"], result={"kind": "full", "items": items})
        case "initialize":
            send(id=message["id"], result={"capabilities": {}})
        case "textDocument/didOpen":
            publish(given["textDocument"], given["textDocument"]["text"])
        case "textDocument/didChange" if FAULT == "crashes":
            sys.exit("out of memory")
        case "textDocument/didChange":
            publish(given["textDocument"], given["contentChanges"][0]["text"])
        case "textDocument/references":
            places = [
                {"uri": path.as_uri(), "range": {"start": {"line": 0}}} for path in sorted(Path.cwd().glob("*.knot"))
            ]
            send(id=message["id"], result=places)
        case _ if "id" in message:
            send(id=message["id"], result=None)
