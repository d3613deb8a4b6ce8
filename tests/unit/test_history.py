import json

import pytest

from accel_magic.model.cells import NOT_SAMPLED, Usage
from accel_magic.model.diagnosis import Diagnosis, Location, Share
from accel_magic.model.peak import LineShare, PeakBreakdown
from accel_magic.render.data import cell_json
from accel_magic.render.footer import footer_view
from accel_magic.render.history import history_view
from tests.support.cards import GIB
from tests.support.lab import chromium
from tests.support.markup import Markup
from tests.support.records import card, cell, level


def both_forms(*records):
    view = history_view(records, len(records))
    return view.text(), Markup(view.html()).text


def test_a_footer_has_the_highest_card_and_then_one_that_changed():
    record = cell(1, card(1, 1, 1), card(2), card(9, 9, 9), card(14, 14, 14), card(0))
    assert footer_view(record).text().split(" | ")[2:] == [
        "gpu1 peak ~2.00 GiB, kept 0 MiB",
        "gpu3 peak ~14.0 GiB, kept 0 MiB, highest card",
        "2 more unchanged, up to ~9.00 GiB",
    ]


def test_the_history_names_the_cell_that_first_reached_the_highest_peak():
    records = [
        cell(3, card(0), card(0)),
        cell(4, card(8), card(14, 0, 14)),
        cell(5, card(11), card(14.01, 14, 14)),
        cell(6, card(3, 3, 3), card(14, 14, 14)),
    ]
    for text in both_forms(*records):
        assert text.replace(",", "").startswith("Highest peak: gpu1 ~14.0 GiB In [4]")
        assert text.index("8.00 GiB") < text.index("11.0 GiB") and "3.00 GiB" not in text


def test_a_small_peak_that_drifted_up_is_still_the_highest():
    records = [cell(1, card(0.05)), cell(2, card(0.065, 0.06, 0.065))]
    assert both_forms(*records)[0].startswith("Highest peak: gpu0 ~66.6 MiB, In [2]")


def test_a_mark_is_explained_only_where_a_row_has_it():
    for text in both_forms(cell(1, Usage(problem=NOT_SAMPLED))):
        assert "*" not in text and "~" not in text
    for text in both_forms(cell(1, card(2, scope="device"))):
        assert "~2.00 GiB*" in text and "* the whole card" in text and "~ sampled" in text


def test_rows_line_up_though_a_card_or_a_framework_came_late():
    records = [cell(1), cell(2, card(1), card(2)), cell(3, card(4, torch=level(3)), card(2))]
    view = history_view(records, 3)
    widths = []
    for tag, attributes in Markup(view.html()).tags:
        if tag == "tr":
            widths.append(0)
        elif tag in ("td", "th"):
            widths[-1] += int(attributes.get("colspan", 1))
    assert len(widths) == 10 and len(set(widths)) == 1
    heading, *rows = view.lines[2:]
    assert {row.index("train()") for row in rows if "train" in row} == {heading.index("source")}


@pytest.mark.slow
@pytest.mark.end_to_end
def test_eight_cards_and_a_framework_fit_a_narrow_notebook():
    cards = [card(70 + n, 0, 30, torch=level(60, 0, 20), utilization_pct=100) for n in range(8)]
    record = cell(104, *cards, source="a_long_name" * 9, seconds=754, failed=True)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 700, "height": 400})
        page.set_content(history_view([record], 1).html())
        assert page.locator("table").bounding_box()["width"] <= 564  # JupyterLab's, at 700 px
        assert "gpu0 ~70.0 GiB" in page.locator("table").inner_text()


def test_without_source_no_key_quotes_the_code():
    diagnosis = Diagnosis(
        "host-oom",
        "RAM ran out",
        fixes=("Write `secret(1)`",),
        quotes=("secret(1)",),
        location=Location("In [2]", 1, "secret()"),
        kept=(Share(GIB, "In [1]", "secret = 1"),),
    )
    peak = PeakBreakdown("host", GIB, True, 0, {}, (LineShare("In [2]", 2, 1, "secret()", GIB),))
    record = cell(2, source="secret()", diagnoses=(diagnosis,), peak_by=peak)
    assert json.dumps(cell_json(record)).count("secret") == 5
    shared = cell_json(record, with_source=False)
    assert "secret" not in json.dumps(shared) and "None" not in json.dumps(shared)
    assert shared["source"] is shared["peak_by"]["lines"][0]["source"] is None
