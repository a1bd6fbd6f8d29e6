"""Short descriptions of values, for the prompt. Their cost does not grow with the value."""

from stepwell_sandbox.summary.describe import summarize
from stepwell_sandbox.summary.grids import tabulate

__all__ = ["summarize", "tabulate"]
