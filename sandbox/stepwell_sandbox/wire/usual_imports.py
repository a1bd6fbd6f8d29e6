"""The imports that a cell can leave out, because their names are the same in all code."""

import ast
import importlib.util
import re
from collections.abc import Container

_MODULES = "collections csv duckdb functools itertools json math matplotlib numpy os pandas re scipy statistics sys"
USUAL_IMPORTS = {
    "pd": "import pandas as pd",
    "np": "import numpy as np",
    "plt": "import matplotlib.pyplot as plt",
    "sns": "import seaborn as sns",
    "pl": "import polars as pl",
    "pa": "import pyarrow as pa",
    "px": "import plotly.express as px",
    "go": "import plotly.graph_objects as go",
    "alt": "import altair as alt",
    "nx": "import networkx as nx",
    "sm": "import statsmodels.api as sm",
    "smf": "import statsmodels.formula.api as smf",
    "gpd": "import geopandas as gpd",
    "xgb": "import xgboost as xgb",
    "lgb": "import lightgbm as lgb",
    "stats": "from scipy import stats",
    "Path": "from pathlib import Path",
    "Counter": "from collections import Counter",
    "defaultdict": "from collections import defaultdict",
    **{name: f"import {name}" for name in _MODULES.split()},
}
_WORD = re.compile(r"\w+")
_CLASSES = ("Path", "Counter", "defaultdict")


def forgotten_imports(code: str, tree: ast.AST, bound: Container[str]) -> list[str]:
    """The import statements for names that a cell uses as a module or calls as a class, and that nothing binds."""
    unbound = {name for name in _WORD.findall(code) if name in USUAL_IMPORTS and name not in bound}
    used = set()
    for node in ast.walk(tree) if unbound else ():
        match node:
            case ast.Attribute(ast.Name(name)):
                used.add(name)
            case ast.Call(ast.Name(name)) if name in _CLASSES:
                used.add(name)
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name) | ast.arg(name):
                unbound.discard(name)
            case ast.alias(name, alias):
                unbound.discard(alias or name.partition(".")[0])
    statements = [USUAL_IMPORTS[name] for name in sorted(unbound & used)]
    return [line for line in statements if importlib.util.find_spec(line.split()[1].partition(".")[0])]
