"""Records that look like totals, headers or other dates, and the reverse."""

import pytest


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("id,city,qty\n1,Oslo,4\n2,Rome,6\n3,Bern,1\n4,,11\n", 4),
        ("name,score\nAnn,12\nBob,7\nCy,9\nDee,28\n", 4),
        ("name,city,score\nAnn,Oslo,1\nBob,Rome,5\n\nCy,Paris,\nDee,Bern,7\nEd,Riga,9\n", 5),
    ],
)
def test_no_record_is_lost_for_looking_like_a_total_or_a_header(load, content, rows):
    frame, _ = load(content)
    assert frame.shape[0] == rows


def test_a_total_of_rounded_percentages_is_told(load):
    _, printed = load("Teil,Anteil\nNord,41\nOst,27\nWest,19\nMitte,12\nGesamtergebnis,100\n")
    assert "Gesamtergebnis" in printed


def test_the_ends_of_fiscal_years_do_not_become_days_of_2031(load):
    frame, printed = load("end,n\n21/03/31,1\n22/03/31,5\n23/03/31,9\n")
    assert (frame.end[0], "end" in printed) == ("21/03/31", True)
