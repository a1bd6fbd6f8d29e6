"""What to tell of a package that is not installed."""

import importlib.util
import re
import shlex
import sys
from collections.abc import Iterable

# The name to import is usually the name to install.
_DISTRIBUTIONS = {
    "attr": "attrs",
    "Bio": "biopython",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "imblearn": "imbalanced-learn",
    "jwt": "pyjwt",
    "odf": "odfpy",
    "osgeo": "gdal",
    "pdfminer": "pdfminer.six",
    "PIL": "pillow",
    "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary",
    "pywt": "PyWavelets",
    "shapefile": "pyshp",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "skopt": "scikit-optimize",
    "tabula": "tabula-py",
    "umap": "umap-learn",
    "vl_convert": "vl-convert-python",
    "yaml": "pyyaml",
}


def advice_on_import(module: str | None) -> str:
    """How to get a module that was not found. Installing helps only if its whole package is absent."""
    if not module or not module.isidentifier() or module in sys.stdlib_module_names:
        return ""
    return _advice([_DISTRIBUTIONS.get(module, module)])


def check_installed(arguments: str) -> str:
    """Answer `pip install ARGUMENTS` if every package is there already; else raise `SyntaxError`."""
    from importlib import metadata

    from packaging.requirements import InvalidRequirement, Requirement

    def is_installed(word: str) -> bool:
        try:
            wanted = Requirement(word)
            return wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
        except (InvalidRequirement, metadata.PackageNotFoundError):
            return False

    words = shlex.split(re.split(r"\s[12&]?[>|]", arguments)[0], comments=True)
    packages = [word for word in words if not word.startswith("-")]
    if absent := [word for word in packages if not is_installed(word)]:
        raise SyntaxError(_advice(["-r", *absent] if "-r" in words else absent))
    return f"Already installed: {', '.join(packages)}"


def _advice(packages: Iterable[str]) -> str:
    python = sys.executable
    with_pip = importlib.util.find_spec("pip") is not None
    command = [python, "-m", "pip", "install"] if with_pip else ["uv", "pip", "install", "--python", python]
    return (
        f"Cells cannot install packages. Use what is installed, or ask the user to run "
        f"`{shlex.join([*command, *packages])}`; the import then works in this session."
    )
