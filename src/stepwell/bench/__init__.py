"""Running a model through stepwell on a benchmark."""

from stepwell.bench.running import run

__all__ = ["run"]
