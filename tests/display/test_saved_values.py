import json

import pandas as pd

from stepwell.display.answer_values import short_text
from stepwell.display.json_values import jsonable
from stepwell.display.markup import markdown_html
from stepwell.interactive import variable_files


def test_years_in_an_index_are_kept_and_row_numbers_are_not():
    assert jsonable(pd.Series({2024: 10, 2025: 20})) == {"2024": 10, "2025": 20}
    assert jsonable(pd.DataFrame({"v": [1]}, index=[7])) == [{"v": 1}]


def test_showing_an_answer_changes_none_of_its_figures():
    assert 'value="2019"' in markdown_html("Best:\n\n2024. Good\n2019. Bad")
    assert short_text([[1, 2], [3]]) == "[1, 2], [3]"


def test_a_saved_table_keeps_long_ids_and_runs_no_formula(tmp_path):
    frame = pd.DataFrame({"id": [2**60 + 1], "=note": ["=1+1"]}, index=["@a"])
    variable_files.write(frame, tmp_path / "t.xlsx")
    assert pd.read_excel(tmp_path / "t.xlsx", dtype=object, engine="openpyxl").id[0] == str(2**60 + 1)
    variable_files.write(frame, tmp_path / "t.csv", guarded=True)
    assert (tmp_path / "t.csv").read_text() == f",id,'=note\n'@a,{2**60 + 1},'=1+1\n"
    assert frame.iloc[0, 1] == "=1+1"
    variable_files.write("hi", tmp_path / "s.json")
    assert json.loads((tmp_path / "s.json").read_text()) == "hi"
