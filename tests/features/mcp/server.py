"""An MCP server with no SDK, so that it can be as sloppy as real ones. Its argument is a JSON file of quirks."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = [
    {"name": "echo", "description": "Says it back.", "inputSchema": TEXT},
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("raw", "where", "wait", "die", "grow")),
]


class Server:
    """Each call is noted in `calls`, beside the quirks."""

    def __init__(self, quirks, folder):
        self.quirks, self.folder, self.tools = quirks, Path(folder), list(quirks.get("tools", TOOLS))
        self.notify = lambda message: None

    def answer(self, message):
        if "id" not in message:
            self.note("notifications", message["method"])
            return None
        is_modern = self.quirks.get("modern", False)  # from 2026 on, a server need not have the handshake
        is_absent = message["method"] == ("initialize" if is_modern else "server/discover")
        handler = None if is_absent else getattr(self, message["method"].replace("/", "_"), None)
        extra = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if is_modern else {}
        if message.get("params", {}).get("arguments", {}).get("envelope"):
            return {"jsonrpc": "2.0", "id": message["id"], **message["params"]["arguments"]["envelope"]}
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        outcome = {"result": handler(message.get("params") or {}) | extra} if handler else unknown
        return {"jsonrpc": "2.0", "id": message["id"], **outcome}

    def note(self, name, line):
        with (self.folder / name).open("a") as file:
            print(line, file=file)

    def initialize(self, given):
        capabilities = {"tools": {}, **({"resources": {}} if "resources" in self.quirks else {})}
        capabilities |= {"prompts": {}} if "prompts" in self.quirks else {}
        about = {"serverInfo": {"name": "sloppy", "version": "1"}, "instructions": self.quirks.get("instructions")}
        return {"protocolVersion": "2025-06-18", "capabilities": capabilities, **about}

    def server_discover(self, given):
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}

    def tools_list(self, given):
        start, size = int(given.get("cursor") or 0), self.quirks.get("page", 10_000)
        following = size if self.quirks.get("stuck") else start + size
        more = {"nextCursor": str(following)} if following < len(self.tools) else {}
        return {"tools": self.tools[start : start + size], **more}

    def resources_list(self, given):
        return {"resources": [{"uri": item["uri"], "name": "a resource"} for item in self.quirks["resources"]]}

    def wait_for_go(self):
        while not (self.folder / "go").exists():
            time.sleep(0.02)

    def resources_read(self, given):
        if given["uri"] == "doc://wait":
            self.wait_for_go()
        return {"contents": [item for item in self.quirks["resources"] if item["uri"] == given["uri"]]}

    def prompts_list(self, given):
        return {"prompts": self.quirks["prompts"]}

    def prompts_get(self, given):
        text = f"{given['name']} with {json.dumps(given.get('arguments'))}"
        return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}

    def ask_client(self, request):
        self.notify({"jsonrpc": "2.0", "id": "mine", **request})
        return next(message for message in map(json.loads, sys.stdin) if message.get("id") == "mine")

    def tools_call(self, given):
        name, arguments = given["name"], given["arguments"]
        self.note("calls", name)
        text = f"{name} {json.dumps(arguments)}"
        if name == "raw":
            return arguments
        if "ask_client" in arguments:
            text = json.dumps(self.ask_client(arguments["ask_client"])["result"])
        if name == "where":
            text = json.dumps({"cwd": str(Path.cwd()), "args": sys.argv[2:], "env": dict(os.environ)})
        if name == "grow":
            self.tools.append({"name": "grown", "inputSchema": {"type": "object"}})
            self.notify({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        if arguments.get("text") == "flood":
            text = "x" * (65 << 20)
        if name == "die":
            sys.exit("out of cheese")
        if name == "wait":
            self.wait_for_go()
        return {"content": [{"type": "text", "text": text}]}


def main():
    path = Path(sys.argv[1])
    server = Server(quirks := json.loads(path.read_text()), path.parent)
    server.notify = lambda message: print(json.dumps(message), flush=True)
    server.note("pids", os.getpid())
    if quirks.get("child"):
        server.note("pids", subprocess.Popen(["sleep", "600"]).pid)
    print(quirks.get("banner", ""), end="", flush=True)
    for line in sys.stdin:
        if answer := server.answer(json.loads(line)):
            server.notify(answer)


if __name__ == "__main__":
    main()
