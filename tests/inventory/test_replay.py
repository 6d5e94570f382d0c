import pytest

from benchmarks.orders import Order, demand, generate_orders, load_orders

HEADER = "InvoiceNo,StockCode,Description,Quantity\n"


def test_invoices_become_orders_without_cancellations(tmp_path):
    file = tmp_path / "day.csv"
    file.write_text(HEADER + '1,B,"x, y",2\n2,A,,1\n1,A,,3\nC3,A,,-1\n1,B,,4\n')
    orders = load_orders(file)
    assert orders == [Order("1", [("B", 2), ("A", 3), ("B", 4)]), Order("2", [("A", 1)])]
    assert demand(orders) == {"A": 4, "B": 6}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "no column InvoiceNo"), (HEADER, "no sales"), (HEADER + "1,A\n", "line 2: bad Quantity")],
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    file = tmp_path / "day.csv"
    file.write_text(text)
    with pytest.raises(ValueError, match=cause):
        load_orders(file)


def test_generated_orders_depend_only_on_the_seed():
    assert load_orders() == generate_orders(seed=0) != generate_orders(seed=1)
