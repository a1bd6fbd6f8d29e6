"""What the loader concludes from the values themselves: totals, units, codes, dates and several tables."""

import io
import random

import pandas as pd
import pytest

from stepwell_sandbox.tables.columns import infer_types
from stepwell_sandbox.tables.reading import Options, Reading

PARTS = "k,v\nNord,10\nSüd,20\nOst,35\n"
GROUPS = "region,item,v\nEast,nut,10\nEast,pin,25\n{0},35\nWest,nut,7\n{1},7\nNorth,nut,4\nNorth,pin,19\n{2},23\n"


def column(load, cells, sep=",", **options):
    frame, told = load(f"k{sep}v\n" + "".join(f'x{sep}"{cell}"\n' for cell in cells), **options)
    return [None if pd.isna(value) else value for value in frame["v"]], told


@pytest.mark.parametrize(
    "content",
    [
        PARTS + "总计,65\n",
        PARTS + "Gesamtergebnis,65\n",
        PARTS + "\nΣύνολο,65\n",
        PARTS + ",65\n",
        PARTS + "Total: Campaigns,65\nTotal: Account,80\nTotal: Search,30\n",
        PARTS + "Total: Search,30\nTotal: Display,35\nTotal: Account,65\n",
        PARTS + "Average,21.67\nTotal,65\n",
        "k,v\na,20\nb,40\nSubtotal,60\nTax,5\nTotal,65\n",
        "k,v,share,rate\na,10,15.4%,2.5\nb,20,30.8%,1.5\nc,35,53.9%,4\nYhteensä,65,100%,3\n",
        "day,v\n2024-01-01,30\n2024-01-02,35\nRazem,65\n",
        "year,v\n2023,30\n2024,35\nToplam,65\n",
        'k;v\na;"1.010,50 €"\nb;-965,50 €\nc;20,00 €\nCelkem;65,00 €\n',
        GROUPS.format("East Total,", "West Total,", "North Total,") + "Grand Total,,65\n",
        GROUPS.format("East Ergebnis,", "West Ergebnis,", "North Ergebnis,") + "Gesamtergebnis,,65\n",
        GROUPS.format("East,小计", "West,小计", "North,小计"),
        "k,v\na,10\nb,20\nc,30\nA 汇总,60\nd,2\ne,3\nB 汇总,5\n总计,65\n",
        "y,q,v\nA,a,3\nA,b,8\nA,,11\nA,c,9\nA,d,12\nA,,21\nA yht,,32\nB,a,14\nB,b,19\nB,,33\nB yht,,33\nKaikki,,65\n",
    ],
)
def test_rows_that_add_up_are_left_out_in_any_language(load, content):
    frame, told = load(content)
    assert frame["v"].sum() == 65 and "of totals" in told and "footer=0" in told
    assert len(load(footer=0)[0]) > len(frame)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("k,v\nCountry,65\nNord,10\nSüd,20\nOst,35\n", ["Country"]),
        ("k,v\nEast,35\nnut,12\npin,23\nWest,31\nnut,7\npin,20\ncap,4\nAll,66\n", ["East", "West"]),
        ("k,v\nAnna,10\nBert,20\nGesamtergebnis,30\n", ["Gesamtergebnis"]),
        ("k,v\na,10\nb,20\nRazem,30\n", ["Razem"]),
        (PARTS + "East Total,31\nTotal: Other,9\n", ["East Total", "Total: Other"]),
        (PARTS + "Total,65\nMittel,21.67\n", ["Mittel"]),
    ],
)
def test_a_row_that_may_be_a_total_stays_and_is_named(load, content, named):
    frame, told = load(content)
    line = next(line for line in told.splitlines() if "may hold totals" in line)
    assert all(name in line and name in set(frame["k"]) for name in named)


def test_the_total_of_a_long_file_is_found(load):
    frame, _ = load("k,v\n" + "".join(f"a,{n % 90}.25\n" for n in range(54_000)) + "Kokku,2416500\n")
    assert len(frame) == 54_000


@pytest.mark.parametrize(
    "content",
    [
        "k,v\na,1\nb,2\nc,3\n",
        "k,v,w\nAnn,10,100\nBob,20,200\nCarl,30,300\n",
        "id,k,v\n1,a,10\n2,b,20\n3,c,35\n4,d,65\n",
        "day,v\n2024-01-01,10\n2024-01-02,20\n2024-01-03,35\n2024-01-04,65\n",
        "k,v\n" + "".join(f"r{n},{n % 3 + 1}\n" for n in range(12)),
        "k,v\n" + "a,5\nb,5\n" * 4,
        "k,v\n" + "".join(f"bit {n},{2**n}\n" for n in range(11)),
        "k,v\nTotal Recall,5\nUp,7\nTotalEnergies,9\n",
    ],
)
def test_records_that_add_up_by_chance_stay_in_silence(load, content):
    frame, told = load(content)
    assert len(frame) == content.count("\n") - 1 and not told


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["264", "3,968", "1,302"], [264, 3968, 1302]),
        (["1 234,50 zł", "7,00 zł"], [1234.5, 7]),
        (["1,200円", "３００円"], [1200, 300]),
        (["12,- Kč", "1 050,- Kč"], [12, 1050]),
        (["CHF 12.-", "CHF 1'200.50"], [12, 1200.5]),
        (["Rp 1.200.000", "Rp 500"], [1_200_000, 500]),
        (["kr. 12,50", "kr. -3,00"], [12.5, -3]),
        (["15 руб.", "0", "20 руб."], [15, 0, 20]),
        (["45 m²", "60.5 m²"], [45, 60.5]),
        (["16GB", "8GB"], [16, 8]),
        (["30 km/h", "50 km/h"], [30, 50]),
        (["₦500", "₦1,500.25"], [500, 1500.25]),
        (["1.5", ":", ": c", "…", "#WERT!", "*"], [1.5, None, None, None, None, None]),
    ],
)
def test_a_unit_is_what_all_values_share(load, cells, expected):
    values, told = column(load, cells)
    assert values == expected and told


@pytest.mark.parametrize(
    "cells",
    [
        ["008.45", "038.9", "250.0"],
        ["3.9", "3.10", "3.1"],
        ["01.2024", "02.2024"],
        ["10.2024", "11.2024"],
        ["2024.09", "2024.10"],
        ["12E3", "4417"],
        ["5 kg", "6 lb"],
        ["SEK 100", "SEK 250"],
        ["24/01/15", "24/02/20", "24/03/31"],
        ["24-01-15", "23-02-20"],
    ],
)
def test_what_only_looks_like_a_number_or_a_date_stays_text_with_a_line(load, cells):
    values, told = column(load, cells)
    assert values == cells and "as text" in told


@pytest.mark.parametrize("cells", [["E11.9", "E10.1"], ["Ch 1.2", "Ch 1.3"], ["Q1", "Q2"], ["4th", "5th"], ["v1.2"]])
def test_letters_of_a_code_are_no_unit(load, cells):
    assert column(load, cells) == (cells, "")


def test_a_last_zero_that_may_matter_gets_a_line(load):
    values, told = column(load, ["401.9", "250.10"])
    assert values == [401.9, 250.1] and "'250.10'" in told


def test_a_short_year_comes_last_where_that_field_varies_least(load):
    assert column(load, ["15/01/24", "20/02/24"])[0][0] == pd.Timestamp("2024-01-15")
    assert column(load, ["99/01/15", "98/02/20"])[0][0] == pd.Timestamp("1999-01-15")


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_lists_do_not_turn_thousands_into_decimals(load, sep):
    frame, _ = load('ids|v\n"8,9"|"1,200"\n"9,10"|750\n'.replace("|", sep))
    assert frame["v"][0] in (1200, "1,200")


def test_text_that_a_formula_protects_arrives_as_that_text(load):
    frame, told = load('zip,n\n="01234",1\n="99950",2\n')
    assert frame.to_dict("list") == {"zip": ["01234", "99950"], "n": [1, 2]} and "'zip'" in told


def test_names_that_read_as_numbers_with_a_unit_are_still_the_header(load):
    assert list(load("地区,1月,2月\n东,5,7\n西,6,9\n")[0]) == ["地区", "1月", "2月"]


@pytest.mark.parametrize(
    ("content", "titles"),
    [
        ("Sales\nk,v\na,1\nb,4\n\nCosts\nk,v\nc,7\n", ["Sales", "Costs"]),
        (
            "Report,,\r\n,,\r\nSales,,\r\nk,v,\r\na,1,\r\nb,4,\r\n,,\r\nCosts,,\r\n,,\r\nk,v,w\r\nc,7,x\r\n",
            ["Sales", "Costs"],
        ),
        ("k;v\na;1\nb;4\n\nname;v;w\nc;7;8\n", ["table_1", "table_2"]),
        ("Sales\nk,v\na,1\nb,4\nTotal,5\n\nSource: us\n\nCosts:\nk,v,2024\nc,7,8\n", ["Sales", "Costs"]),
    ],
)
def test_several_tables_in_one_file_arrive_by_title(load, content, titles):
    tables, told = load(content)
    assert {title: table["v"].tolist() for title, table in tables.items()} == dict(
        zip(titles, ([1, 4], [7]), strict=True)
    )
    assert "sheet=" in told and load(sheet=titles[1])[0].equals(tables[titles[1]])


@pytest.mark.parametrize(
    "content",
    [
        "k,v\na,1\n\nk,v\nb,4\n",
        "k,v\na,1\n\nb,4\n",
        'k,v\n"a\n\nTitle\nx,y\np,2\n",1\nb,4\n',
        "By,Ann\nOn,2024-01-02\n\nk,v\na,1\nb,4\n",
    ],
)
def test_an_empty_row_alone_does_not_divide_a_table(load, content):
    assert load(content)[0]["v"].tolist() == [1, 4]


def test_a_titled_table_may_have_only_years_as_names(load):
    assert list(load("Sales\n,q1,q2\nN,1,5\n\nCosts\n,2023,2024\nN,3,4\n")[0]["Costs"]) == [
        "Unnamed: 0",
        "2023",
        "2024",
    ]


def test_types_can_be_inferred_once_for_text_from_several_files():
    text = pd.read_csv(io.StringIO("a,b\n1,x\n,\n2.5,y\n"), dtype=object)
    frame = infer_types(text, Reading("", Options()))
    assert frame["a"].sum() == 3.5 and frame["b"].isna().tolist() == [False, True, False]


def test_random_records_are_not_taken_for_totals(load):
    chance = random.Random(3)
    for _ in range(15):
        rows = [
            f"{chance.choice('abcd')}x,{chance.randint(0, 9)},{chance.randint(1, 500)}"
            for _ in range(chance.randint(3, 15))
        ]
        assert len(load("k,n,v\n" + "\n".join(rows))[0]) == len(rows)
