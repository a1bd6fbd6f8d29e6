import sys
from pathlib import Path

import pandas as pd
import pytest

from stepwell import Session
from stepwell.tools import MCPServer

pytest.importorskip("mcp")

KEY = "made7up8credential"


def test_a_cell_calls_an_mcp_tool_and_passes_a_frame_to_a_function(tmp_path):
    def doubled(frame: pd.DataFrame, by: int = 2) -> pd.DataFrame:
        return frame * by

    server = MCPServer(sys.executable, [Path(__file__).with_name("plain_server.py")], env={"API_TOKEN": KEY})
    with Session(store=tmp_path, tools=[server, doubled]) as session:
        assert session.run("list_(max_rows=2)[1]['max-rows'] + 1").value == "3"
        assert "out of disk" in session.run("die()").error.message
        assert session.run("token()").value == repr("*" * len(KEY))
        cell = session.run("import pandas as pd\nint(doubled(pd.DataFrame({'a': [1, 2]})).a.sum())")
        assert cell.value == "6"
