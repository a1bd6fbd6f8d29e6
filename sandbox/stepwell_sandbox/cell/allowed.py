"""The modules that cells may import by default. A name covers its submodules."""

_STANDARD_LIBRARY = """
    __future__ abc annotationlib argparse array ast asyncio base64 binascii bisect builtins bz2 calendar
    cmath codecs collections colorsys compression concurrent configparser contextlib contextvars copy
    copyreg cProfile csv dataclasses datetime decimal difflib doctest email encodings enum errno filecmp
    fileinput fnmatch fractions functools gc getopt gettext glob graphlib gzip hashlib heapq hmac html
    importlib.metadata inspect io ipaddress itertools json keyword linecache locale logging lzma mailbox
    math mimetypes numbers operator os pathlib pickle platform plistlib posixpath pprint pstats queue quopri
    random re reprlib sched secrets shlex shutil signal sqlite3 stat statistics string struct sys tarfile
    tempfile textwrap threading time timeit token tokenize tomllib traceback tracemalloc types typing
    unicodedata unittest urllib.parse uuid warnings wave weakref xml zipfile zlib zoneinfo
"""
_LIBRARIES = """
    altair attr attrs bs4 catboost chardet charset_normalizer cv2 cycler dateutil docx duckdb formulaic geopandas
    h5py imblearn jinja2 joblib jsonschema lifelines lightgbm lxml matplotlib more_itertools mpl_toolkits
    mpmath networkx nltk numba numexpr numpy openpyxl packaging pandas patsy PIL plotly polars pptx pyarrow
    pydantic pylab pypdf python_calamine pytz rapidfuzz regex scipy seaborn shap shapely skimage sklearn
    sortedcontainers statsmodels sympy tabulate tensorflow torch tqdm typing_extensions tzdata xarray
    xgboost xlrd xlsxwriter yaml
"""
ALLOWED_IMPORTS = frozenset(_STANDARD_LIBRARY.split() + _LIBRARIES.split())
