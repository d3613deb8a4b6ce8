import pytest
from IPython.core.error import UsageError

from accel_magic.arguments import parse_magic
from accel_magic.shell.files import write_file


@pytest.mark.parametrize(
    ("line", "argument"),
    [
        ('report "#1.html"', "#1.html"),
        ("report run#1.html  # to share", "run#1.html"),
        ("report #don't name it", None),
        ("# a comment", None),
    ],
)
def test_only_a_bare_hash_starts_a_comment(line, argument):
    assert parse_magic(line).argument == argument


def test_a_name_that_is_too_long_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="Cannot write"):
        write_file(tmp_path / f"{'a' * 300}.html", "text", overwrite=False)
    assert not list(tmp_path.iterdir())
