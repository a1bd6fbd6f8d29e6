"""An MCP server of the handshake era, without the SDK: noisy, paged, and with awkward names."""

import json
import os
import sys

NAMES = ["list", "submit", "import", "2fa.check", "x" * 80, "検索", "天気", "pid", "die", "say", "token"]
SCHEMA = {
    "type": "object",
    "properties": {"max-rows": {"type": "integer"}, "from": {"type": ["string", "array"]}},
}


def answer(method, params):
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        return {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        tools = [{"name": name, "inputSchema": SCHEMA} for name in NAMES]
        return {"tools": tools[3:]} if params.get("cursor") else {"tools": tools[:3], "nextCursor": "more"}
    if method != "tools/call":
        return None
    name, arguments = params["name"], params.get("arguments", {})
    if name == "die":
        sys.exit("out of disk")
    texts = {"pid": str(os.getpid()), "say": arguments.get("from"), "token": os.environ.get("API_TOKEN")}
    text = texts.get(name, json.dumps([name, arguments]))
    return {"content": [{"type": "text", "text": text}]}


print("Starting up!", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params") or {})
        body = {"error": {"code": -32601, "message": "unknown"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
