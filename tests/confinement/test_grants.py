"""Grants hold on every file system, and cover installed packages wherever they are."""

import os
import subprocess
import sys

from confinement.bare import needs, run


def test_landlock_holds_each_grant_open_in_a_way_that_gives_cells_nothing(tmp_path):
    """9p forgets an inode, and with it the rule, once nobody holds the file."""
    needs("landlock")
    (granted := tmp_path / "granted.csv").write_text("a")
    code = f"""
import os
def target(number):
    try:
        return os.readlink(f"/proc/self/fd/{{number}}")
    except OSError:
        return None
def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True
held = {{target(number): number for number in range(8192)}}
file, folder = held[{str(granted)!r}], held[os.getcwd()]
attempts = [
    lambda: os.read(file, 1),
    lambda: os.open(f"/proc/self/fd/{{file}}", os.O_WRONLY),
    lambda: os.link(f"/proc/self/fd/{{file}}", "linked", src_dir_fd=folder, follow_symlinks=True),
    lambda: os.open("../canary", os.O_RDONLY, dir_fd=folder),
]
print(list(map(works, attempts)), open({str(granted)!r}).read())
"""
    assert run(tmp_path, code, read=[granted]) == "[False, False, False, False] a"


def install(folder, name, *, linked_from=None):
    """Lay a distribution out as pip does or, with `linked_from`, as uv's symlink mode does."""
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}/__init__.py": "from .inner import value",
        f"{name}/inner.py": f"value = {name!r}",
        f"{info}/METADATA": f"Name: {name}\nVersion: 1.0\n",
    }
    for path, text in files.items():
        for home in filter(None, (folder, linked_from)):
            (home / path).parent.mkdir(parents=True, exist_ok=True)
        ((linked_from or folder) / path).write_text(text)
        if linked_from:
            (folder / path).symlink_to(linked_from / path)
    recorded = [*files, f"{info}/RECORD", "../../bin/tool", "__pycache__/single.pyc"]
    (folder / info / "RECORD").write_text("".join(f"{path},,\n" for path in recorded))


def test_packages_outside_site_packages_import_and_what_lies_beside_them_stays_private(backend, tmp_path):
    project, cache = tmp_path / "project", tmp_path / "cache"
    install(project, "targeted")
    install(project, "both", linked_from=cache)
    install(tmp_path / "site-packages", "linked", linked_from=cache)
    (project / "__pycache__").mkdir()
    private = [project / ".env", project / "settings.py", project / "__pycache__/settings.pyc", cache / "other"]
    for path in private:
        path.write_text("secret")
    cell = f"""
import both, importlib.metadata, linked, os, targeted
print(targeted.value, linked.value, both.value, importlib.metadata.version("targeted"))
print(".env" in os.listdir({str(project)!r}))
for path in {list(map(str, private))!r}:
    try:
        print(open(path).read())
    except OSError:
        pass
"""
    host = f"""
import asyncio
from confinement.host import cells
async def main():
    async with cells({backend!r}) as (_, run):
        output = await run({cell!r})
        print(output.error or output.stdout)
asyncio.run(main())
"""
    path = os.pathsep.join(map(str, (project, tmp_path / "site-packages", os.path.dirname(os.path.dirname(__file__)))))
    done = subprocess.run([sys.executable, "-c", host], env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    assert done.stdout.decode().split() == ["targeted", "linked", "both", "1.0", "False"], done.stderr
