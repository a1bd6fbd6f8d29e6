"""Ordinary work goes on as usual inside confinement."""

import importlib.util
from pathlib import Path

import pytest

from confinement.bare import needs, run

SOURCE = Path(__file__).with_name("libraries.py").read_text()
LIGHT = ["standard_library", "files"]
TABLES = ["frames", "charts", "duck"]
EXTRAS = {"polar": ["polars"], "science": ["scipy", "seaborn", "sklearn", "statsmodels"]}
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("backend", "memory_mb", "jobs"),
    [
        ("landlock", 4096, [*LIGHT, *TABLES, *EXTRAS]),
        ("bubblewrap", 4096, LIGHT),
        pytest.param("bubblewrap", 4096, [*TABLES, *EXTRAS], marks=slow),
        pytest.param("landlock", 512, [*LIGHT, *TABLES, "polar"], marks=slow),
        pytest.param("landlock", 512, ["frames", "science"], marks=slow),
        pytest.param("seatbelt", 4096, [*LIGHT, *TABLES, *EXTRAS], marks=slow),
    ],
)
@pytest.mark.heavy
def test_libraries_work(tmp_path, backend, memory_mb, jobs):
    needs(backend)
    missing = [job for job in jobs if not all(map(importlib.util.find_spec, EXTRAS.get(job, [])))]
    jobs = [job for job in jobs if job not in missing]
    # On a busy machine matplotlib logs that it is building its font cache.
    calls = ["import logging; logging.disable()", *(f"{job}(); print({job!r})" for job in jobs)]
    assert run(tmp_path, "\n".join([SOURCE, *calls]), backend, memory_mb=memory_mb).split() == jobs
    if missing:
        pytest.skip(f"the rest passed, but the libraries for {missing} are not installed")
