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


SALES = pd.DataFrame({"region": ["n", "s", "n"], "year": [2030, 2030, 2031], "revenue": [1, 2, 4]})
BY_REGION = SALES.groupby("region")


@pytest.mark.parametrize(
    ("output", "value", "first"),
    [
        (list[dict], BY_REGION[["revenue"]].sum(), {"region": "n", "revenue": 5}),
        (list[dict], BY_REGION.revenue.sum(), {"region": "n", "revenue": 5}),
        (list[dict], SALES.groupby(["region", "year"]).sum(), {"region": "n", "year": 2030, "revenue": 1}),
        (list[dict], BY_REGION.agg({"revenue": ["sum", "max"]}), {"region": "n", "revenue_sum": 5, "revenue_max": 4}),
        (list[dict], SALES.groupby("year").year.count(), {"year_label": 2030, "year": 2}),
        (list[dict], SALES[["revenue"]].agg(["sum"]), {"index": "sum", "revenue": 7}),
        (list[dict], SALES[["region"]].set_index("region", drop=False), {"region": "n"}),
        (list[dict], SALES.loc[SALES.revenue > 1, ["region"]], {"region": "s"}),
        (list[int], BY_REGION.revenue.sum(), 5),
        (dict[int, int], SALES.groupby("year").revenue.sum(), 2030),
    ],
)
def test_the_labels_of_rows_are_kept_and_mere_positions_are_not(output, value, first):
    assert next(iter(OutputSpec(output).check(value))) == first


def test_json_may_follow_a_paragraph_of_commentary():
    assert OutputSpec(list[int]).parse("I will list them.\n\n[1, 2]") == [1, 2]
