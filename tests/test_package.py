"""The main job, from an installation outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.loopback import chat_server
from support.script import cell

ROOT = Path(__file__).parent.parent
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_answers_a_question(tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(programs / "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", package)
    shutil.copy(ROOT / "examples" / "sales.csv", tmp_path)
    with chat_server([cell("submit(list(sales.columns))")]) as server:
        command = [programs / "stepwell", "ask", "Which columns?", "--data", "sales.csv", "--json"]
        environment = {**os.environ, "STEPWELL_MODEL": "openai-chat:m", "OPENAI_BASE_URL": server.url, "PYTHONPATH": ""}
        answer = json.loads(run(*command, cwd=tmp_path, env=environment))
    assert answer["value"] == ["date", "region", "product", "units", "revenue"]
