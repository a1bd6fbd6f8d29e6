"""The page and its files. Their addresses change with their content, so a browser never has to ask for one twice."""

import hashlib
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from stepwell.display import html

_STATIC = Path(__file__).parent.parent / "static"
_VENDORED = {"editor": "elements/codemirror/dist", "grid": "elements/aggrid/dist", "base": "static"}
"""Folders of NiceGUI's wheel, which has CodeMirror, AG Grid, Vue and fonts ready built. It is never imported."""
_LOADED_ON_DEMAND = "code_mirror.js"
_KEEP = {"Cache-Control": "max-age=31536000, immutable"}


class _LastingFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_KEEP)
        return response


def add_page(app: FastAPI) -> None:
    nicegui, output_styles = distribution("nicegui"), html.style()
    contents = [path.read_bytes() for path in sorted(_STATIC.rglob("*.*"))]
    digest = hashlib.sha256(b"".join([*contents, f"{nicegui.version}{output_styles}".encode()]))
    root = f"/static/{digest.hexdigest()[:12]}"
    modules = sorted(path.name for path in _STATIC.glob("js/*.js") if path.name != _LOADED_ON_DEMAND)
    page = jinja2.Template((_STATIC / "index.html").read_text("utf-8")).render(root=root, modules=modules)

    app.add_route("/", lambda _: HTMLResponse(page))
    app.add_route(f"{root}/css/outputs.css", lambda _: Response(output_styles, headers=_KEEP, media_type="text/css"))
    for name, folder in _VENDORED.items():
        app.mount(f"{root}/vendor/{name}", _LastingFiles(directory=str(nicegui.locate_file(f"nicegui/{folder}"))))
    app.mount(root, _LastingFiles(directory=_STATIC))
