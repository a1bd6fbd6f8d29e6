"""Running a model through stepwell on a benchmark. docs/benchmarks-harness.md is the manual."""

from stepwell.bench.reports import Comparison, Report, compare, report, runs
from stepwell.bench.run_records import Attempt
from stepwell.bench.running import rescore, run

__all__ = ["Attempt", "Comparison", "Report", "compare", "report", "rescore", "run", "runs"]
