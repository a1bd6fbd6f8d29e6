import bz2
import gzip
import io
import random
import unicodedata

import pandas as pd
import pytest

from stepwell_sandbox.tables import TableError

CLEAN = """\
name,city,day,amount,count,paid
Zoë,"Köln, DE",2024-01-15,1234.5,3,true
José,Oslo,2024-02-03,-20.75,12,false
Ann,São Paulo,2024-03-28,,7,true
"""
EXPECTED = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]).astype({"day": "datetime64[us]"})
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)


def swap(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def separated(sep):
    return swap(CLEAN, ",", sep, f"Köln{sep} DE", "Köln, DE")


def dated(*days):
    return swap(CLEAN, "2024-01-15", days[0], "2024-02-03", days[1], "2024-03-28", days[2])


SAVED = {
    "clean": (CLEAN, ""),
    "CRLF": (swap(CLEAN, "\n", "\r\n"), ""),
    "CR": (swap(CLEAN, "\n", "\r"), ""),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), ""),
    "gzip": (gzip.compress(CLEAN.encode()), ""),
    "bzip2": (bz2.compress(CLEAN.encode()), ""),
    "UTF-16": (separated("\t").encode("utf-16"), "utf-16"),
    "UTF-16 without a mark": (CLEAN.encode("utf-16-be"), "utf-16"),
    "Windows": (CLEAN.encode("cp1252"), "cp1252"),
    "Macintosh": (CLEAN.encode("mac_roman"), "encoding="),
    "separate accents": (unicodedata.normalize("NFD", CLEAN), "accents"),
    "semicolons": (separated(";"), "semicolons"),
    "bars": (separated("|"), "bars"),
    "separator line": ("sep=;\n" + separated(";"), "semicolons"),
    "space after commas": (separated(", "), ""),
    "trailing separator": (swap(CLEAN, "\n", ",\n"), ""),
    "trailing separator in rows": (HEADER + swap(BODY, "\n", ",\n"), ""),
    "fence": (f"```csv\n{CLEAN}```\n", "fence"),
    "title": ("Sales, 2024\n\n" + CLEAN, "'Sales | 2024'"),
    "padded title": ("Sales,,,,,\n,,,,,\n" + CLEAN, "above the table"),
    "comments": ("# made by a, b\n# v2\n" + CLEAN, "2 rows above"),
    "group names": ("Who,,,What,,\n" + CLEAN, "above the table"),
    "units": (HEADER + ",,,EUR,pcs,\n" + BODY, "units"),
    "empty rows": (HEADER + ROWS[0] + "\n,,,,,\n  \n" + ROWS[1] + ROWS[2] + "\n\n", "3 empty rows"),
    "repeated header": (HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2], "repeated the header"),
    "total": (CLEAN + "Total,,,1213.75,22,\n", "row of totals"),
    "footnote": (CLEAN + "\nFigures are provisional\n", "'Figures are provisional'"),
    "spaces": (swap(CLEAN, "name,", "name ,", "Oslo", "Oslo "), "spaces"),
    "decimal comma": (swap(separated(";"), "1234.5", "1.234,5", "20.75", "20,75"), "decimal comma"),
    "thousands": (swap(CLEAN, "1234.5", '"1,234.5"'), "as numbers"),
    "thousands spaces": (swap(CLEAN, "1234.5", "1\u202f234.5", "-20", "−20"), "as numbers"),
    "accounting": (swap(CLEAN, "1234.5", '"$1,234.50"', "-20.75", "($20.75)"), "in '$'"),
    "missing word": (swap(CLEAN, ",,7", ",#DIV/0!,7"), "'#DIV/0!' as missing"),
    "day first": (dated("15.01.2024", "03.02.2024", "28.03.2024"), "day first"),
    "month first": (dated("1/15/24", "2/3/24", "3/28/24"), "month first"),
    "mixed dates": (dated("15-Jan-2024", '"February 3rd, 2024"', "2024/3/28"), "as dates"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_frame_and_tells_how(load, way):
    content, note = SAVED[way]
    frame, told = load(content)
    pd.testing.assert_frame_equal(frame, EXPECTED)
    assert note in told if note else not told


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Санкт-Петербург", "Нижний Новгород"]),
        ("cp1250", ["Łódź", "Wrocław", "Białystok", "Częstochowa"]),
        ("cp1250", ["Kraków", "Gdańsk", "Poznań"]),
        ("cp1250", ["Dvořák", "Novák", "Černý"]),
        ("cp932", ["山田"]),
        ("cp932", ["東京都の人口", "おおさか", "さっぽろ市"]),
        ("cp1252", ["Málaga", "5 €", "Besançon", "Zürich"]),
    ],
)
def test_legacy_encodings_are_recognised(load, encoding, names):
    frame, told = load(("city,n\n" + "".join(f"{name},1\n" for name in names)).encode(encoding))
    assert frame["city"].tolist() == names and "encoding=" in told


@pytest.mark.parametrize(
    ("content", "option", "settled"),
    [
        ("k,v\na,01/02/2024\nb,03/04/2024\n", {"dayfirst": True}, pd.Timestamp("2024-02-01")),
        ("k,v\na,01/02/2024\nb,03/04/2024\n", {"dayfirst": False}, pd.Timestamp("2024-01-02")),
        ("k;v\na;1.234\nb;987\n", {"decimal": ","}, 1234),
        ("k;v\na;1.234\nb;987\n", {"decimal": "."}, 1.234),
        ("k\tv\na\t1.200\nb\t560\n", {"decimal": ","}, 1200),
        ("k;v\na;1,234\nb;987\n", {"decimal": "."}, 1234),
        ("k,v\na,24/01/15\nb,24/02/20\nc,24/03/31\n", {"dayfirst": True}, pd.Timestamp("2015-01-24")),
    ],
)
def test_an_ambiguous_column_stays_text_until_an_option_settles_it(load, content, option, settled):
    frame, told = load(content)
    assert pd.api.types.is_string_dtype(frame["v"])
    assert "'v'" in told and frame["v"][0] in told and f"{next(iter(option))}=" in told
    assert load(content, **option)[0]["v"][0] == settled


def test_another_column_can_settle_the_convention(load):
    frame, told = load("k;n;x;from;to\na;1.234;0,5;01/02/2024;28/02/2024\n")
    assert (frame["n"][0], frame["from"][0]) == (1234, pd.Timestamp("2024-02-01"))
    assert "decimal comma" in told and "day first" in told


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "99950"],
        ["+4912345678901", "+3312345678901"],
        ["123456789012345678901234", "2"],
        ["0x1F", "0x20"],
        ["1.2.10", "1.3.11"],
        ["DE", "NA"],
        ["$5", "€6"],
        ["5%", "0.5"],
        ["10²", "10³"],
        ["12A", "14A"],
        ["13/01/2024", "01/13/2024"],
        ["2024-01-01", "2024-02-30"],
        ["2024-01-01T00:00Z", "2024-01-01T00:00"],
        ["1.5", "2.5", "about 3"],
        ["a long text " * 30, "\nmore"],
    ],
)
def test_what_a_conversion_would_harm_stays_as_written(load, cells):
    frame, _ = load("k,v\n" + "".join(f'x,"{cell}"\n' for cell in cells))
    assert frame["v"].tolist() == cells


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1.234,2.500\n3.141,1.000\n",
        ",v\n0,1.5\n1,2.5\n",
        "country,2019,2020\nPeru,1,2\nChad,3,4\n",
        "name\nAnn Lee\nBo Ek\n",
        "a,b,c\nx,,\ny,1,2\nz,,\n",
        'a,b\n"two\nlines",1\n"say ""hi""",NA\n5" pipe,-inf\n',
        "a,tags\n1,x|y|z\n2,u|v|w\n",
        "id,n\n9007199254740993,1e3\n2,+4\n",
        "first,last\nAnn,Lee\nBo,Ek\n",
    ],
)
def test_a_clean_file_reads_as_in_pandas_and_in_silence(load, content):
    frame, told = load(content)
    pd.testing.assert_frame_equal(frame, pd.read_csv(io.StringIO(content)), check_exact=True)
    assert not told
    frame.iloc[0, 0] = frame.iloc[1, 0]


def test_large_identifiers_keep_their_digits_beside_missing_ones(load):
    assert load("k,id\na,9007199254740993\nb,\n")[0]["id"][0] == 9007199254740993


def test_ragged_rows_are_kept_and_named(load):
    frame, told = load("a,b,c\n1,2,3\n4,5\n6,7,8,9\n1,1,1\n")
    assert frame.fillna(0).to_numpy().tolist() == [[1, 2, 3, 0], [4, 5, 0, 0], [6, 7, 8, 9], [1, 1, 1, 0]]
    assert "line 3" in told and "line 4" in told


def test_a_stray_quote_swallows_no_rows(load):
    frame, told = load('n,item\n1,"big pipe\n2,nut\n3,"bolt"\n4,"cap\n5,pin\n')
    assert frame["item"].tolist() == ['"big pipe', "nut", "bolt", '"cap', "pin"]
    assert "line 2" in told


def test_a_total_that_does_not_add_up_is_kept_with_a_warning(load):
    frame, told = load("firm,n\nShell,5\nBP,6\nTotal,7\n")
    assert len(frame) == 3 and "footer=1" in told
    assert len(load(footer=1)[0]) == 2
    assert len(load("firm,n\nShell,5\nBP,6\nTotal,11\n", footer=0)[0]) == 3


def test_a_file_without_a_header_keeps_its_first_row(load):
    frame, told = load("5.1,3.5,setosa\n4.9,3.0,setosa\n")
    assert frame["column_1"].tolist() == [5.1, 4.9] and "header=0" in told
    assert list(load(header=0)[0]) == ["5.1", "3.5", "setosa"]
    assert len(load("a,b\nc,d\n", header=None)[0]) == 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("amount\n1,5\n2,25\n", {"amount": [1.5, 2.25]}),
        ("x   y\n1   2.5\n10  3.5\n", {"x": [1, 10], "y": [2.5, 3.5]}),
        ("Report:,Sales\nBy:,Ann\n\nk,v\na,1\nb,2\n", {"k": ["a", "b"], "v": [1, 2]}),
        ("v\tw\nr1\t1\t2\nr2\t3\t4\n", {"Unnamed: 0": ["r1", "r2"], "v": [1, 3], "w": [2, 4]}),
        ("k,A,,B,\n,x,y,x,y\nr,1,2,3,4\n", {"k": ["r"], "A x": [1], "A y": [2], "B x": [3], "B y": [4]}),
        ("When,What\nday,n\n2024-01-02,1\n2024-01-02,2\n", {"day": [pd.Timestamp("2024-01-02")] * 2, "n": [1, 2]}),
        ("sold_at\n45293.5\n", {"sold_at": [45293.5]}),
        ("a,a\n1,2\n", {"a": [1], "a.1": [2]}),
    ],
)
def test_other_layouts(load, content, expected):
    frame, told = load(content)
    assert frame.to_dict("list") == expected and told


def test_options_override_what_is_inferred(load):
    content = "k,v,d\nNone, 1,2024-01-01\nx,-999,2024-01-02\n"
    assert load(content, missing=["-999"])[0].fillna(0)[["k", "v"]].to_dict("list") == {"k": ["None", "x"], "v": [1, 0]}
    assert load(text="d")[0]["d"][0] == "2024-01-01"
    assert load(text=True)[0]["v"][0] == " 1"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "empty"),
        (b"\n\n", {}, "empty"),
        (bytes(range(256)) * 4, {}, "not text"),
        (b"<!DOCTYPE html><p>Sign in", {}, "HTML"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "cut short"),
        (b"PK\x03\x04junk", {}, "damaged"),
        (CLEAN, {"encoding": "ascii"}, "encoding='ascii'"),
        (CLEAN, {"text": ["nmae"]}, "'nmae'.*'name'"),
        (CLEAN, {"decimal": "comma"}, "decimal="),
        (CLEAN, {"header": 9}, "header=9"),
        (CLEAN, {"sheet": "a"}, "no sheets"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(load, content, options, message):
    with pytest.raises(TableError, match=message) as error:
        load(content, **options)
    assert "\n" not in str(error.value)


def test_a_missing_file_suggests_a_near_name(load):
    load(CLEAN, "sales.csv")
    with pytest.raises(TableError, match=r"no such file.*'sales\.csv'"):
        load(name="sale.csv")


def test_any_text_gives_a_table(load):
    chance = random.Random(1)
    pieces = [*',,,;\t\n\n\n" @', "\r\n", "1", "0", "2.5", "1,234", "NA", "-", "a", "Total", "1/2/2024", "true", "é"]
    for _ in range(40):
        frame, told = load("a,b\n" * chance.randint(0, 1) + "x" + "".join(chance.choices(pieces, k=25)))
        assert frame.columns.is_unique
        assert all(line.startswith("t.csv: ") for line in told.splitlines())
