"""Servers: MCP, the Jupyter kernel and the web page."""
