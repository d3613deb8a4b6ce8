import pytest

from accel_magic.shell import screen as screen_module
from accel_magic.shell.screen import Screen
from tests.support.front_end import on_screen, visible_lines

NOTICE = {"data": {"text/plain": "notice"}, "metadata": {}}


class Cell:
    def __init__(self, from_start=True):
        self.messages = []
        self.screen = Screen(lambda *sent: self.messages.append(sent), from_start=from_start)

    def send(self, kind, **content):
        self.screen.hear(kind, content)
        self.messages.append((kind, content))

    def shown(self):
        outputs = on_screen(self.messages)
        displays = [c["data"]["text/plain"] for kind, c in outputs if kind == "display_data"]
        return visible_lines(outputs), displays


def test_a_bar_that_goes_on_is_redrawn_beneath_the_notice(monkeypatch):
    cell = Cell()
    cell.send("stream", name="stderr", text="\r 9%|#")
    cell.screen.post("pressure", NOTICE)
    cell.send("stream", name="stderr", text="\r20%|##")
    assert cell.shown() == (["20%|##"], [])
    monkeypatch.setattr(screen_module, "_BAR_WAIT_S", 0)
    cell.screen.refresh()
    assert cell.shown() == (["20%|##"], ["notice"])
    cell.send("stream", name="stderr", text="\r30%|###")
    assert cell.shown() == (["30%|###"], ["notice"])


def test_a_replayed_display_is_the_updated_one():
    cell = Cell()
    cell.send("display_data", data={"text/plain": "old"}, transient={"display_id": "a"})
    cell.send("update_display_data", data={"text/plain": "new"}, transient={"display_id": "a"})
    cell.send("clear_output", wait=True)
    cell.screen.post("speed", NOTICE)
    cell.screen.finish()
    assert cell.shown() == ([], ["new", "notice"])


@pytest.mark.parametrize(
    ("from_start", "text"), [(False, "theirs\n"), (True, "x" * 2**23)], ids=["unheard", "large"]
)
def test_what_cannot_be_sent_again_is_not_erased(from_start, text):
    cell = Cell(from_start)
    cell.send("stream", name="stdout", text=text)
    cell.send("clear_output", wait=True)
    cell.screen.post("speed", NOTICE)
    cell.screen.finish()
    assert cell.shown() == ([text.strip()], [])
