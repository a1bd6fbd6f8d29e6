import pytest


@pytest.fixture
def months(tmp_path):
    """June's orders, whose quantities add up to 1234 and are highest in the West, and July's: 5678, in the East."""
    june, july = tmp_path / "orders.csv", tmp_path / "july.csv"
    june.write_text("region,qty,status\nWest,900,paid\nEast,334,paid\n")
    july.write_text("region,qty,status\nWest,678,paid\nEast,5000,paid\n")
    return june, july
