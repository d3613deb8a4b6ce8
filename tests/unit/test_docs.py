import re
from pathlib import Path

import pytest

from accel_magic import explain
from accel_magic.arguments import COMMANDS
from accel_magic.shell.config import Accel
from scripts import reference

ROOT = Path(__file__).parents[2]


def test_the_catalogue_is_up_to_date():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.catalogue(), "run `make docs`"
    assert reference.ANCHORS.read_text(encoding="utf-8") == reference.anchors(), "run `make docs`"
    assert reference.SNAPSHOT.read_text(encoding="utf-8") == reference.snapshot(), "run `make docs`"


def test_the_manual_itself_gets_no_diagnosis():
    for page in ROOT.glob("docs/*.md"):
        assert explain(page.read_text(encoding="utf-8")) == [], page.name


def test_every_command_and_setting_is_documented():
    page = (ROOT / "docs/commands.md").read_text(encoding="utf-8").replace("\\|", "|")
    usages = [command.usage(f"%accel {name}") for name, command in COMMANDS.items()]
    settings = [f"Accel.{name}" for name in Accel.class_traits(config=True)]
    assert [item for item in usages + settings if f"`{item}`" not in page] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
