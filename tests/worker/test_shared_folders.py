import logging

import pytest

from stepwell import Sandbox, open_store
from stepwell.worker import shared_folders

VISIBLE = ["a.csv", "clean/b.csv", "mixed/c.csv", "mixed/deep/d.csv", "mixed/plain/e.csv"]
HIDDEN = [".env", ".git/config", "mixed/.secret", "mixed/deep/.cache/f.csv"]
READ = """
def read(*paths):
    found = []
    for path in paths:
        try:
            found.append(open(path).read())
        except OSError:
            pass
    return found
"""


@pytest.fixture
def project(tmp_path):
    for name in (*VISIBLE, *HIDDEN):
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(name)
    return tmp_path / "project"


def test_cells_read_the_visible_files_of_a_shared_folder_as_they_change(new_session, project):
    (project.parent / "canary").write_text("canary")
    (project / "outside").symlink_to(project.parent / "canary")
    (project / "alias").symlink_to(project / ".env")
    s = new_session(sandbox=Sandbox(folders=[project]), store=open_store(project / "store"))
    s.run(READ)
    names = [*VISIBLE, *HIDDEN, "outside", "alias", "store/store.json"]
    for paths in (names, [str(project / name) for name in names]):
        assert s.run(f"read(*{paths})").value == repr(VISIBLE)
    assert s.run("import glob; sorted(glob.glob('**/*.csv', recursive=True))").value == repr(VISIBLE)
    assert not s.run("open('a.csv', 'w')").ok and not s.run("open('mixed/new', 'w')").ok

    before = s.run("open('out.txt', 'w').write('mine')").checkpoint
    for name in ("a.csv", "new.csv", "out.txt", "mixed/deep/new.csv"):
        (project / name).write_text("later")
    assert s.run("read('a.csv', 'new.csv', 'out.txt', 'mixed/deep/new.csv')").value == repr(
        ["later", "later", "mine", "later"]
    )
    s.run("import os; os.remove('out.txt')")
    assert s.run("read('out.txt')").value == "['later']"
    s.rewind(before)
    assert s.run("read('out.txt')").value == "['mine']"
    assert (project / "out.txt").read_text() == "later"


@pytest.mark.parametrize(("limit", "value"), [("MOST_GRANTS", 3), ("MOST_SEARCHED", 2)])
def test_a_subfolder_past_a_limit_is_left_out_whole_with_a_warning(project, monkeypatch, caplog, limit, value):
    monkeypatch.setattr(shared_folders, limit, value)
    with caplog.at_level(logging.WARNING):
        shared = shared_folders.SharedFolders([str(project)], project.parent / "mirrors")
    assert shared.grants == [str(project / "a.csv"), str(project / "clean")]
    assert "cannot see mixed" in caplog.text
