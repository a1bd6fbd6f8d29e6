"""A session as an MCP server. docs/mcp.md is the manual."""
