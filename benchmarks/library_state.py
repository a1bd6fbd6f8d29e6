"""Takes the objects in library_cases.py through an undo, a resume and a replay."""

import importlib.metadata
import importlib.util
import logging
import re
import tempfile

from library_cases import CASES

from stepwell import Session

SILENT = "**differs in silence**"


def shown(session, expression):
    """Return what the expression gives, and the notices. The cell fails on purpose, so that looking changes nothing."""
    cell = session.run(f"print(repr(({expression})))\nraise SystemError")
    text = cell.stdout if cell.error.type == "SystemError" else f"{cell.error.type}: {cell.error.message}"
    return text, cell.notices


def judged(expected, found, notices):
    names = sorted({name for notice in notices for name in re.findall(r"`(\w+)`", notice)})
    named = ", ".join(f"`{name}`" for name in names)
    if found != expected:
        return f"differs; a notice names {named}" if names else SILENT
    return f"same; rebuilds {named}" if any("Rebuilt" in notice for notice in notices) else "same"


def check(cells, change, expression, verbose):
    with tempfile.TemporaryDirectory() as store:

        def prepared():
            session, notices = Session(store=store), []
            for code in cells.split(" ;; "):
                cell = session.run(code)
                if cell.error:
                    raise RuntimeError(f"{code!r} failed: {cell.error.message}")
                notices += cell.notices
            return session, notices

        session, told = prepared()
        with session:
            divergences = session.replay().divergences
            # The first look is at objects that have never been loaded from a snapshot.
            expected, looked = shown(session, expression)
            failed = session.run(f"{change}\nraise SystemError")
            if failed.error.type != "SystemError":
                raise RuntimeError(f"{change!r} failed: {failed.error.message}")
            undone, _ = shown(session, expression)
        with Session.resume(session.id, store=store) as again:
            resumed, _ = shown(again, expression)
            partial = [notice for notice in told if "cannot be saved (" not in notice]
            verdicts = [
                judged(expected, undone, [*looked, *failed.notices, *partial]),
                judged(expected, resumed, [*again.notices, *partial]),
                "**false divergence**" if divergences else "same",
            ]
        if verbose and (told or verdicts != ["same"] * 3):
            print(*told, *divergences, *{text[-600:] for text in (expected, undone, resumed)}, sep="\n")
        return verdicts


def table(only, verbose):
    """Print a Markdown table, and return whether anything differed in silence."""
    logging.getLogger("stepwell").setLevel(logging.ERROR)
    distributions = importlib.metadata.packages_distributions()
    print("| Library | Undo | Resume | Replay |\n|---|---|---|---|")
    silent = False
    for name, case in CASES.items():
        if re.search(only, name):
            verdicts = check(*case, verbose) if importlib.util.find_spec(name) else ["not installed"] * 3
            version = "".join(f" {importlib.metadata.version(found)}" for found in distributions.get(name, [])[:1])
            print(f"| {name}{version} | {' | '.join(verdicts)} |", flush=True)
            silent |= SILENT in verdicts
    return silent
