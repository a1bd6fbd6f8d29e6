"""An MCP server of the handshake era, without the SDK: noisy, paged, and with awkward names."""

import json
import os
import sys

NAMES = ["list", "submit", "import", "2fa.check", "x" * 80, "検索", "天気", "pid", "die", "say", "token"]
SCHEMA = {
    "type": "object",
    "properties": {"max-rows": {"type": "integer"}, "from": {"type": ["string", "array"]}},
}
ODD_SCHEMAS = {
    "booleans": {"properties": {"v": True, "never": False, "list": {"type": "array", "items": True}}},
    "nulls": {"properties": None, "required": None, "additionalProperties": None},
    "inner_nulls": {
        "properties": {"v": {"enum": None, "anyOf": None, "description": None, "default": None}, "w": None}
    },
    "wrong_types": {"properties": {"v": "string", "w": {"required": True, "enum": 3, "type": 5}}},
}


def answer(method, params):
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        return {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list" and "odd" in sys.argv:
        schemas = {name: {"type": "object", **schema} for name, schema in ODD_SCHEMAS.items()}
        return {"tools": [{"name": name, "inputSchema": one, "outputSchema": one} for name, one in schemas.items()]}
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
