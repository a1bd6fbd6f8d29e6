"""The reports of benchmark runs in the store."""

from fastapi import APIRouter

from stepwell import bench
from stepwell.serve.web.api.request_bodies import Pool

router = APIRouter(prefix="/benchmarks", tags=["Benchmarks"])


@router.get("", response_model_exclude={"__all__": {"attempts"}})
def list_benchmarks(pool: Pool) -> list[bench.Report]:
    """The report of each run without its attempts, the latest first."""
    return bench.runs(store=pool.store)


@router.get("/{run}")
def get_benchmark(pool: Pool, run: str) -> bench.Report:
    """The report of a run, by name, id or prefix, with each attempt and its session."""
    return bench.report(run, store=pool.store)
