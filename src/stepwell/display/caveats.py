"""What a reader should know before they rely on an answer."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell import Result


def caveats(result: "Result") -> list[str]:
    """One sentence for each reason to doubt an answer, or for why there is none."""
    if result.status != "finished":
        return [f"No answer ({result.status}): {result.reason}."]
    found = [f"Not checked: {result.reason}."] if result.reason else []
    if (count := len(result.attempts)) > 1 and result.agreement < 1:
        found.append(f"Only {round(result.agreement * count)} of {count} attempts gave this answer.")
    return found
