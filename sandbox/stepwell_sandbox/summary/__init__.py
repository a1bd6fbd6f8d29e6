"""Short descriptions of values, for the prompt. The cost of a description is bounded."""

from stepwell_sandbox.summary.describe import summarize
from stepwell_sandbox.summary.grids import tabulate

__all__ = ["summarize", "tabulate"]
