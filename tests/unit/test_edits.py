"""An edit leaves the rest of a cell byte for byte."""

import ast

from hypothesis import given
from hypothesis import strategies as st

from accel_magic.diagnose.names import called, calls_in
from accel_magic.diagnose.retry.cells import Cell

OTHER_CODE = [
    "%matplotlib inline",
    "!pip install a \\\n  b",
    "files = !ls *.csv",
    "%time größe = f('é', 1)",
    "np.load?",
    "# 批量 size=1, (",
    "名前 = '日本語'; y = '😀'  # ü",
    'text = """\n%not a magic\n!nor this\u2028\x0c\n"""',
    "rest = (a\n  % b\n  != c)",
    "if a:\n\t%cd ..\n\tb = 1",
    r"pattern = '\d' r'\''",
    "",
]
# The call, with a mark where its size stands, or where one is to be added.
CALLS = [
    "x = make(data, size=§)",
    "é = '😀'; x = make('ß', size=§, lr=1)  # size=1",
    "x = make(\n    data,  # données (all)\n    size = §,\n)",
    "%time x = make('ü', size=§)",
    "for é in a:\n    x = make(f(size=2),\n             size=§)",
    "x = make(¶)",
    "x = make('é'¶)  # )",
    "x = make((a)¶,)",
    "x = make(\n    (a + 'ñ')¶  # (\n)",
    "x = make(*a, **b¶)",
]
others = st.lists(st.sampled_from(OTHER_CODE), max_size=4)


@given(st.sampled_from(["", "%%time\n"]), others, st.sampled_from(CALLS), others, st.booleans())
def test_a_keyword_is_set_and_nothing_else_moves(header, before, call, after, windows):
    marked = (header + "\n".join([*before, call, *after])).strip()
    marked = marked.replace("\n", "\r\n") if windows else marked
    cell = Cell(1, marked.replace("§", "64").replace("¶", ""))
    (node,) = [found for found in calls_in(cell.tree) if called(found) == "make"]
    added = "size=8" if "(¶" in marked else ", size=8"
    expected = marked.replace("§", "8").replace("¶", added)
    assert cell.edited(cell.set_keyword(node, "size", "8")) == expected


@given(others, others)
def test_indenting_a_loop_keeps_its_strings_and_its_neighbours(before, after):
    loop = 'for é in a:\n    # ü\n\n    say("""one\n two""", f(\n  1))'
    start, end = "\n".join(["0", *before, ""]), "\n".join(["", *after, "0"])
    cell = Cell(1, start + loop + end)
    (node,) = [node for node in cell.tree.body if isinstance(node, ast.For)]
    edited = cell.edited(cell.put_under(node, "with off():"))
    assert edited.startswith(start) and edited.endswith(end) and "# ü" in edited
    (block,) = ast.parse(edited[len(start) : -len(end)]).body
    assert [ast.dump(inner) for inner in block.body] == [ast.dump(node)]


def test_a_keyword_gets_its_own_line_among_such_lines():
    cell = Cell(1, "make(\n  a,  # first\n)")
    edits = cell.set_keyword(calls_in(cell.tree)[0], "b", "2")
    assert cell.edited(edits) == "make(\n  a,  # first\n  b=2,\n)"


def test_a_generator_gets_brackets_of_its_own():
    cell = Cell(1, "make(x for x in a)")
    edits = cell.set_keyword(calls_in(cell.tree)[0], "b", "2")
    assert cell.edited(edits) == "make((x for x in a), b=2)"
