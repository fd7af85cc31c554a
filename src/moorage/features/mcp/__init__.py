"""MCP servers, whose tools a session can load."""
