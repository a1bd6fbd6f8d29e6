"""What code reaches without naming a variable: through strings, files and `globals()`."""

import ast
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from stepwell.log.lineage.statements import CellStatement, called, names_in, root_of

EVERYTHING, STRINGS, ANY_STRING, FILES, ANY_FILE = ":everything", ":strings", ":any string", ":files", ":any file"
"""Marks that stand among the names of a statement. `ANY_` means that the string or path is computed."""

_DYNAMIC = frozenset(("globals", "locals", "exec", "eval", "continue_as", "get_ipython", "import_module"))
_EVALUATES = re.compile(
    r"query|eval|(read_)?sql(_query)?|execute(many|script)?|table|from_formula|dmatri(x|ces)|model_matrix|timeit"
    r"|ols|wls|gls|glm|rlm|gee|logit|probit|mnlogit|poisson|mixedlm|quantreg|negativebinomial|phreg"
)
_WRITES = re.compile(
    r"to_(csv|excel|parquet|json|feather|pickle|html|file|markdown)|save.*|write(_.*|file)|sink_.*|ExcelWriter"
)
_READS = re.compile(
    r"open|(?!read_sql)(read|load|scan)_.*|load|(load|genfrom)txt|connect|imread|from_?file|exists|is_?(file|dir)|stat|getsize"
    r"|unlink|rmtree|copy(file|tree|2)|(make|unpack)_archive|.*(File|Reader|Document)"
)
_LISTS = re.compile(r"[ir]?glob|listdir|scandir|walk|iterdir")
_FILE_MODULES = frozenset(("os", "shutil"))


def marks_of(calls: Iterable[ast.Call], handles: Collection[str]) -> set[str]:
    """`handles` are the files that the cell has opened, which need no path."""
    marks = set()
    for call in calls:
        if any(_READS.fullmatch(getattr(arg, "attr", "")) for arg in call.args):  # As in `map(pd.read_csv, paths)`.
            marks |= {FILES, ANY_FILE}
        name, is_bare = called(call), isinstance(call.func, ast.Name)
        operand = call.args[0] if call.args else call.keywords[0].value if call.keywords else None
        if (name in _DYNAMIC and (is_bare or name != "eval")) or (is_bare and name in ("vars", "dir") and not operand):
            marks.add(EVERYTHING)
        elif _EVALUATES.fullmatch(name) and operand:
            marks |= {STRINGS} if isinstance(operand, ast.Constant) else {STRINGS, ANY_STRING}
        elif _LISTS.fullmatch(name):
            marks |= {FILES, ANY_FILE}
        elif _touches_a_file(call) and getattr(operand, "id", None) not in handles and not _is_in_memory(operand):
            path = call.func.value if isinstance(call.func, ast.Attribute) and _is_path_method(call) else operand
            marks |= {FILES} if path is None or _is_spelled_out(path) else {FILES, ANY_FILE}
    return marks


def _touches_a_file(call: ast.Call) -> bool:
    name = called(call)
    if _WRITES.fullmatch(name):
        return bool(call.args) or _is_path_method(call)
    if root_of(call) in _FILE_MODULES and name in ("remove", "rename", "replace", "copy", "move"):
        return True
    return bool(_READS.fullmatch(name))


def _is_in_memory(operand: ast.expr | None) -> bool:
    return isinstance(operand, ast.Call) and called(operand) in ("StringIO", "BytesIO")


def _is_path_method(call: ast.Call) -> bool:
    return called(call) in ("read_text", "read_bytes", "write_text", "write_bytes") or not (call.args or call.keywords)


def _is_spelled_out(path: ast.expr) -> bool:
    return not isinstance(path, ast.JoinedStr) and names_in([path]).loads <= {"Path", "pathlib"}


def only_writes(calls: Collection[ast.Call]) -> bool:
    """Whether the calls replace a file without looking at what it held."""
    opened = [call for call in calls if called(call) == "open"]
    modes = [*(call.args[1] for call in opened if call.args[1:])]
    modes += [keyword.value for call in calls for keyword in call.keywords if keyword.arg == "mode"]
    if any(not str(getattr(mode, "value", "")).startswith("w") for mode in modes) or len(modes) < len(opened):
        return False
    others = [called(call) for call in calls if call not in opened]
    return not any(map(_READS.fullmatch, others)) and bool(opened or any(map(_WRITES.fullmatch, others)))


def named_files(texts: Iterable[str], files: Iterable[str]) -> set[str]:
    """The files whose name or path is in one of the texts."""
    joined = "\n".join(texts)
    names = ((file, file.rpartition("/")[2]) for file in files) if joined else ()
    return {
        file
        for file, name in names
        if name in joined and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", joined)
    }


def fitting_files(texts: Collection[str], files: Iterable[str]) -> set[str]:
    """The files that a pattern, a folder's name, a name with no suffix or the end of a computed one may stand for."""
    pieces = {piece for text in texts for piece in re.findall(r"""[^\s'"{}]+""", text[:1000])}
    patterns = [piece for piece in pieces if "*" in piece and piece != "*"]
    patterns += [f"*{piece}" for piece in pieces if re.fullmatch(r"(\W|_)[\w.]*\w", piece) and "." in piece]
    patterns += [f"{piece.removeprefix('./').rstrip('/')}/*" for piece in pieces if "*" not in piece]
    patterns += [f"{piece}.*" for piece in pieces if piece.replace("/", "").isidentifier()]
    return {file for file in files if any(fnmatchcase(file, one) or fnmatchcase(file, f"*/{one}") for one in patterns)}


def outside_paths(statements: Iterable[CellStatement]) -> list[str]:
    """What these statements open for reading: each path that is spelled out, and "" for any other."""
    calls = (call for one in statements if not only_writes(one.names.calls) for call in one.names.calls)
    reading = (call for call in calls if _READS.fullmatch(called(call)) or _LISTS.fullmatch(called(call)))
    opening = (call for call in reading if called(call) != "connect" and not any(map(_is_in_memory, call.args)))
    paths = (next(iter(names_in([call.func, *call.args[:1]]).texts), "") for call in opening)
    return [path for path in paths if "\n" not in path]
