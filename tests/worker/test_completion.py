import pytest

from stepwell_sandbox.wire.protocol import CompleteRequest, InspectRequest

SETUP = """
import pandas as pd
from collections import defaultdict
df = pd.DataFrame({'when': pd.to_datetime(['2020']), "it's": ['a']})
groups, touched, column = defaultdict(list, known=[1]), [], 'when'
class Sly:
    'Counts every look.'
    plain = 'text'
    def __init__(self): self.own = [1]
    def method(self, first, *, second=2) -> str: 'Does it.'
    @property
    def lazy(self): touched.append('property'); return 'a'
    def __getattr__(self, name):
        if name.startswith('_'): raise AttributeError(name)
        touched.append(name); return 'a'
    def __getitem__(self, key): touched.append(key); return 'a'
    def __dir__(self): touched.append('dir'); return []
sly = Sly()
def effect(): touched.append('call'); return 'a'
with open('aid.py', 'w') as file: file.write('open("ran", "w"); name = 1')
del file
"""
COMPLETIONS = {
    "gro": ["groups"],
    "x = 1 + pd.DataF": ["DataFrame"],
    "df.when.dt.yea": ["year"],
    "df[column].dt.yea": ["year"],
    """print('(', df["it's"].str.upp""": ["upper"],
    "df[df.when > 0].hea": ["head"],
    "df.groupby('when').ngroup": ["ngroup", "ngroups"],
    "x = 1\n[1].app": ["append"],
    "df['": ["when", "it\\'s"],
    'df.sort_values(by=["i': ["it's"],
    "groups['": ["known"],
    "groups['known'].app": ["append"],
    "df.merge(df,\n  left_o": ["left_on="],
    "sly.method(1, se": ["second=", "set", "setattr"],
    "sly.": ["lazy", "method", "own", "plain"],
    "sly.own.app": ["append"],
    "sly.method(1).upp": ["upper"],
    "import os, statis": ["statistics"],
    "from collections import Ord": ["OrderedDict"],
    "import xml.et": ["etree"],
    "import textwrap as t\nt.ded": ["dedent"],
    "np.linsp": ["linspace"],
    "%timei": ["%timeit"],
    "open('ai": ["aid.py"],
    **{code: [] for code in ("sly.lazy.", "sly.other.", "sly['k'].", "effect().", "groups['new'].", "# gro")},
    **{code: [] for code in ("from aid import ", "from antigravity import ", "nothing.", ")]'z")},
}
HELP = {
    "sly.met|hod(1)": "Signature: method(first, *, second=2) -> str\nType: method\nDocstring:\nDoes it.",
    "sly.method('a', unknown|": "Does it.",
    "len(sly|)": "Counts every look.",
    "df.merge(df, on='|": "Merge DataFrame",
    "df|": "Length: 1",
}


@pytest.fixture
async def prepared(bench):
    await bench.ok(SETUP)
    yield bench
    assert await bench.interpreter.differing(bench.target, bench.target.manifest) == []
    assert await bench.ok("import os; touched, list(groups), os.listdir()") == "([], ['known'], ['aid.py'])"


async def test_completion_finds_what_fits_and_runs_no_code_of_the_users(prepared):
    found = {}
    for code in COMPLETIONS:
        reply = await prepared.interpreter.ask(prepared.target, CompleteRequest(code))
        assert all(match.startswith(code[reply.start :]) for match in reply.matches)
        found[code] = reply.matches
    assert found == COMPLETIONS


async def test_help_is_that_of_the_name_at_the_cursor_or_of_the_open_call(prepared):
    async def help_at(marked):
        request = InspectRequest(marked.replace("|", ""), marked.index("|"))
        return (await prepared.interpreter.ask(prepared.target, request)).text

    for marked, words in HELP.items():
        assert words in await help_at(marked), marked
    assert [await help_at(marked) for marked in ("sly.lazy|", "|", "unknown|")] == ["", "", ""]
