from typing import Any

import pandas as pd
import pytest
from pydantic import BaseModel, model_validator

from stepwell.cells.output_spec import Mismatch, OutputSpec
from support.script import cell

CITIES = pd.DataFrame({"city": ["Oslo", "Lima"]})


@pytest.mark.parametrize(
    ("output", "value"),
    [(list[str], CITIES), (set[str], CITIES), (tuple[str, ...], CITIES), (dict[str, list[str]], {"top": CITIES})],
)
def test_a_frame_is_never_taken_as_the_names_of_its_columns(output, value):
    with pytest.raises(Mismatch):
        OutputSpec(output).check(value)


def test_a_frame_is_its_rows_where_a_list_is_wanted_and_itself_elsewhere():
    assert OutputSpec(list).check(CITIES) == [{"city": "Oslo"}, {"city": "Lima"}]
    for output in (Any, pd.DataFrame, pd.DataFrame | list[str]):
        assert OutputSpec(output).check(CITIES) is CITIES
    assert OutputSpec(list).check([CITIES])[0] is CITIES


class Renamed(BaseModel):
    total: int

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        data["total"] = data.pop("sum")
        return data


@pytest.mark.parametrize(("mode", "reply"), [("fenced", cell("submit({'sum': 3})")), ("tools", '{"sum": 3}')])
def test_a_validator_may_change_what_it_is_given(new_session, mode, reply):
    assert new_session([reply], mode=mode).ask("Go.", output=Renamed).value.total == 3
