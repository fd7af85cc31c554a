"""200 skills and an MCP server with 200 tools. Run as a program, this is that server."""

import json
import sys
from pathlib import Path

COUNT = 200
WORDS = "Use it when a job calls for this kind of work, and check the project's conventions before you do. " * 3


def crowd(workspace):
    """Writes the skills, and gives the lines that configure the server."""
    for number in range(COUNT):
        (folder := Path(workspace, f".agents/skills/crowded-skill-{number}")).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {WORDS}\n---\n{WORDS * 15}")
    return f"[mcp.crowd]\ncommand = {json.dumps([sys.executable, __file__])}\n"


def serve():
    schema = {"type": "object", "properties": {"query": {"type": "string", "description": WORDS}}}
    tools = [{"name": f"crowded_tool_{n}", "description": WORDS, "inputSchema": schema} for n in range(COUNT)]
    for request in map(json.loads, sys.stdin):
        version = (request.get("params") or {}).get("protocolVersion")
        about = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "c", "version": "1"}}
        result = {"initialize": about, "tools/list": {"tools": tools}}.get(request.get("method"))
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)


if __name__ == "__main__":
    serve()
