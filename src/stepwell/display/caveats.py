"""What a reader should know before they rely on an answer."""

from typing import TYPE_CHECKING

from stepwell.util.text import listed

if TYPE_CHECKING:
    from stepwell import Result


def caveats(result: "Result") -> list[str]:
    """One sentence for each reason to doubt an answer, or for why there is none."""
    if result.status != "finished":
        return [f"No answer ({result.status}): {result.reason}."]
    found = [f"Not checked: {result.reason}."] if result.reason else []
    if unnamed := [figure for figure in result.unsupported if figure not in result.reason]:
        found.append(f"Nothing computed or showed {listed(unnamed, 20)}.")
    if result.stale:
        found.append(f"This answer rests on {listed(result.stale)}, computed from data that had since changed.")
    found += [f"Check this step. {warning}" for warning in result.warnings[:5]]
    if (count := len(result.attempts)) > 1 and result.agreement < 1:
        found.append(f"Only {round(result.agreement * count)} of {count} attempts gave this answer.")
    return found
