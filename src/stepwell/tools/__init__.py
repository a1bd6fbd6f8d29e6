"""Functions and MCP servers as tools."""

from stepwell.tools.function import tool
from stepwell.tools.mcp_client import MCPServer
from stepwell.tools.result_text import as_text
from stepwell.tools.tool_interface import Tool
from stepwell.tools.toolbox import Toolbox

__all__ = ["MCPServer", "Tool", "Toolbox", "as_text", "tool"]
