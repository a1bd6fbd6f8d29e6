import pytest

from stepwell import InputError


def test_totals_in_one_file_of_many_and_python_values_in_sql(new_session, tmp_path):
    (folder := tmp_path / "months").mkdir()
    for number in range(30):
        (folder / f"{number:02}.csv").write_text("shop,n\na,5\nb,13\nc,4\n")
    (folder / "01.csv").write_text(
        "shop,n\na,137\nb,252\nEast Total,389\nc,41\nd,77\nWest Total,118\nGrand Total,507\n"
    )
    s = new_session(data=folder)
    assert s.run("int(months.n.sum())").value == str(29 * 22 + 507)
    s.run("years = pd.Series([5, 6], index=[2023, 2024])\nids = [{'id': 2**53 + 1}, {'id': None}]")
    assert s.run("sql('select * from years').iloc[:, 0].tolist()").value == "[2023, 2024]"
    assert s.run("int(sql('select max(id) from ids').iloc[0, 0])").value == str(2**53 + 1)

    for text in ("host=h password=SEKRET dbname=d", "jdbc:x://h;password=SEKRET", "jdbc:x://h/d?u=x&password=SEKRET"):
        with pytest.raises(InputError) as caught:
            s.load(text)
        assert "SEKRET" not in str(caught.value)
