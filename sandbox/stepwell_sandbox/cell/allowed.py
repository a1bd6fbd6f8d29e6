"""What cells may import by default: these parts of the standard library, and all packages but the refused ones."""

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
# They need the network or other processes, which the kernel denies, or they reach into the runtime.
_PACKAGES = """
    aiohttp anthropic boto3 botocore cffi grpc httpcore httpx openai paramiko pexpect pip playwright psutil
    ptyprocess ray requests RestrictedPython selenium stepwell stepwell_sandbox urllib3 websocket websockets zmq
"""
ALLOWED_STANDARD_MODULES = frozenset(_STANDARD_LIBRARY.split())
"""A name covers its submodules."""
REFUSED_PACKAGES = frozenset(_PACKAGES.split())
