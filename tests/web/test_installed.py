"""The page from an installed wheel, with no Node at hand."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("fastapi")

from support.web_server import TOKEN

ROOT = Path(__file__).parents[2]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def test_the_web_extra_brings_all_that_the_page_loads(tmp_path, open_tab):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv" / "bin"
    subprocess.run([programs / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    install = [programs / "pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt"]
    wheel = next(tmp_path.glob("*.whl"))
    command = [programs / "stepwell", "serve", "--port", "0", "--token", TOKEN, "--no-browser"]
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": str(programs), "PYTHONPATH": ""}, "text": True}

    subprocess.run([*install, wheel], check=True)
    assert 'pip install "stepwell[web]"' in subprocess.run(command, capture_output=True, **options).stderr

    subprocess.run([*install, f"{wheel}[web]"], check=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as server:
        try:
            port = server.stdout.readline().rpartition(":")[2].partition("/")[0]
            tab = open_tab(port)
            responses = []
            tab.page.on("response", responses.append)
            tab.page.reload()
            tab.sees(".welcome", "No model is set")
            tab.run("import pandas as pd\nt = pd.DataFrame({'n': [7, 42]})")
            tab.button("Open t in a grid", ".panel").click()
            tab.sees('[row-index="1"]', "42")
            assert all(it.status < 400 and it.url.startswith(f"http://127.0.0.1:{port}/") for it in responses)
        finally:
            server.terminate()
