"""200 skills, and an MCP server with 200 tools."""

import json
import sys
from pathlib import Path

COUNT = 200
WORDS = "Use it when a job calls for this kind of work, and check the project's conventions before you do. " * 3


def crowd(workspace):
    """Writes the skills, and gives the lines that configure the server."""
    for number in range(COUNT):
        (folder := workspace / f".agents/skills/crowded-skill-{number}").mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {WORDS}\n---\n{WORDS * 15}")
    schema = {"type": "object", "properties": {"query": {"type": "string", "description": WORDS}}}
    tools = [{"name": f"crowded_tool_{n}", "description": WORDS, "inputSchema": schema} for n in range(COUNT)]
    (quirks := workspace.parent / "quirks.json").write_text(json.dumps({"tools": tools}))
    command = [sys.executable, "-IS", str(Path(__file__).parent / "mcp/server.py"), str(quirks)]
    return f"[mcp.crowd]\ncommand = {json.dumps(command)}\n"
