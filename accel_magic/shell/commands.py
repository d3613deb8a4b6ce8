"""What each `%accel` command does."""

from __future__ import annotations

import json
import os
import platform
import sys
from argparse import Namespace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import IPython
from IPython.core.error import UsageError

from accel_magic.arguments import COMMANDS, ArgumentsError, parse_magic
from accel_magic.model.timeline import Timeline
from accel_magic.monitor.who import who
from accel_magic.render import data, report
from accel_magic.render.diagnosis import page_view
from accel_magic.render.doctor import verdict
from accel_magic.render.history import history_view
from accel_magic.render.message import help_view
from accel_magic.render.redaction import redact_cell
from accel_magic.render.status import status_view
from accel_magic.render.watch import static_view
from accel_magic.render.who import who_view
from accel_magic.shell.attach import attach, detach
from accel_magic.shell.autoload import autoload
from accel_magic.shell.files import write_file
from accel_magic.shell.fit import fit
from accel_magic.shell.fix import fix
from accel_magic.shell.free import free
from accel_magic.shell.guard import parse_guard
from accel_magic.shell.output import page_of

if TYPE_CHECKING:
    from accel_magic.shell.extension import Extension

_HISTORY_ROWS = 50
_TIMEOUT_S = 1.0


def run(extension: Extension, line: str) -> None:
    try:
        call = parse_magic(line)
    except ArgumentsError as error:
        raise UsageError(str(error)) from None
    _ACTIONS[call.command](extension, call)


def _status(extension: Extension, call: Namespace) -> None:
    status = extension.monitor.status()
    if call.json:
        extension.output.print_json(data.status_json(status))
        return
    extension.output.show(status_view(status))
    if not extension.monitor.watching:
        extension.output.say("Cells are not being watched: `%accel on` starts again.")


def _watch(extension: Extension, call: Namespace) -> None:
    if not extension.monitor.watching:
        raise UsageError("accel_magic is off. Run `%accel on` first.")
    extension.monitor.status()  # waits for a watcher that has only just started
    activity = extension.monitor.activity(None, _TIMEOUT_S)
    if activity is None:
        extension.output.say("The watcher process did not answer. `%accel status` says more.")
    elif place := _place_without_widgets(extension):
        remark = (
            f"A static view, since {place} cannot show a live one. Run it again for a later one."
        )
        extension.output.show(static_view(activity, remark))
    else:
        extension.open_live_view(activity, side=call.side)


def _place_without_widgets(extension: Extension) -> str | None:
    if getattr(extension.shell, "kernel", None) is None:
        return "a terminal"
    return "a Kaggle batch run" if os.environ.get("KAGGLE_KERNEL_RUN_TYPE") == "Batch" else None


def _whole_run(extension: Extension) -> Timeline | None:
    if not extension.monitor.watching:
        return extension.timeline_when_switched_off
    activity = extension.monitor.activity(None, _TIMEOUT_S)
    return activity.timeline if activity else None


def _report(extension: Extension, call: Namespace) -> None:
    markdown = call.markdown or (call.argument or "").lower().endswith(".md")
    with_source = call.source
    name = call.argument or (None if markdown else "accel-report.html")
    suffixes = (".md", ".txt") if markdown else (".html", ".htm")
    path = _path(name, suffixes) if name else None
    status, records = extension.monitor.status(), extension.monitor.history()
    diagnosed = records.where(lambda cell: cell.diagnoses)[-report.MOST_DIAGNOSES :]
    recorded = [diagnosis for record in diagnosed for diagnosis in record.diagnoses]
    unrecorded = [found for found in extension.errors.latest() if found not in recorded]
    content = report.Report(
        datetime.now().astimezone(),
        _software(),
        status,
        _whole_run(extension),
        records[-report.most_cells(len(status.devices) + len(status.workers)) :],
        len(records),
        diagnosed,
        unrecorded,
    )
    content = content if with_source else report.without_source(content)
    text = report.report_markdown(content) if markdown else report.report_html(content)
    if path is None:
        extension.output.print_data(text)
        return
    write_file(path, text, overwrite=call.force)
    source = "with your cells' source" if with_source else "without your code; `--source` adds it"
    extension.output.say(f"Wrote `{name}`, {source}.")


def _software() -> str:
    # The package's own __init__ stands above this layer, so its version is looked up by name.
    ours = sys.modules["accel_magic"].__version__
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    python = platform.python_version()
    return f"accel_magic {ours}, IPython {IPython.__version__}, Python {python}, {system}"


def _path(name: str, suffixes: tuple[str, ...]) -> Path:
    path = Path(os.path.expanduser(name))
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"Give a name that ends in {' or '.join(suffixes)}, not {name!r}.")
    return path


def _history(extension: Extension, call: Namespace) -> None:
    records = extension.monitor.history()
    name, with_source = call.export, not call.no_source
    if call.json or name is not None:
        cells = [data.cell_json(record, with_source=with_source) for record in records]
    if name is not None:
        _export(cells, name, call.force)
    if call.json:
        extension.output.print_json(cells)
    elif name:
        count = "1 cell" if len(records) == 1 else f"{len(records):,} cells"
        source = "with your code; `--no-source` leaves the source out"
        extension.output.say(
            f"Wrote {count} to `{name}`, {source if with_source else 'without your code'}."
        )
    elif records:
        shown = records[0 if call.all else -_HISTORY_ROWS :]
        shown = shown if with_source else [redact_cell(record) for record in shown]
        extension.output.show(history_view(shown, len(records)))
    else:
        extension.output.say("No cell has finished since accel_magic was loaded.")


def _export(cells: list[data.Json], name: str, overwrite: bool) -> None:
    path = _path(name, (".csv", ".json"))
    as_csv = path.suffix.lower() == ".csv"
    text = data.history_csv(cells) if as_csv else json.dumps(cells, indent=2) + "\n"
    write_file(path, text, overwrite=overwrite)


def _explain(extension: Extension, call: Namespace) -> None:
    diagnoses = [page_of(call.argument)] if call.argument else extension.errors.latest()
    if call.json:
        extension.output.print_json([data.diagnosis_json(diagnosis) for diagnosis in diagnoses])
    elif call.argument:
        extension.output.show(page_view(diagnoses[0]))
    elif diagnoses:
        if name := extension.errors.unexplained_name():
            extension.output.say(f"The last error, `{name}`, has no explanation. Before it:")
        extension.output.show_diagnoses(diagnoses, "full")
    elif name := extension.errors.unexplained_name():
        extension.output.say(f"The last error, `{name}`, is not one that accel_magic explains.")
    else:
        extension.output.say("Nothing to explain: no cell has failed.")


def _fix(extension: Extension, call: Namespace) -> None:
    fix(extension, call.argument, as_json=call.json)


def _doctor(extension: Extension, call: Namespace) -> None:
    from accel_magic.monitor.doctor import examine  # the rules

    as_json = call.json
    setup, diagnoses = examine(
        extension.monitor, (lambda _: None) if as_json else extension.output.say
    )
    if as_json:
        extension.output.print_json([data.diagnosis_json(diagnosis) for diagnosis in diagnoses])
    else:
        extension.output.show_diagnoses(diagnoses, "alone")
        extension.output.say(verdict(setup, diagnoses))


def _who(extension: Extension, call: Namespace) -> None:
    counted = who(extension.monitor, extension.errors.roots())
    if call.json:
        extension.output.print_json([data.holder_json(holder) for holder in counted.holders])
    else:
        extension.output.show(who_view(counted, everything=call.all))


def _free(extension: Extension, call: Namespace) -> None:
    names = (call.argument or "").replace(",", " ").split()
    extension.errors.give_back_reserve()
    extension.steps.remember_error()  # so that `%accel fit` works afterwards
    extension.output.show(free(extension.shell, extension.monitor, names))
    extension.errors.take_reserve()


def _fit(extension: Extension, call: Namespace) -> None:
    fit(extension, as_json=call.json)


def _guard(extension: Extension, call: Namespace) -> None:
    if call.argument:
        extension.hooks.guard.set(parse_guard(call.argument))
    extension.output.say(extension.hooks.guard.describe())


def _attach(extension: Extension, call: Namespace) -> None:
    attach(extension, call.argument)


def _detach(extension: Extension, call: Namespace) -> None:
    detach(extension)


def _autoload(extension: Extension, call: Namespace) -> None:
    extension.output.say(autoload(extension.shell, call.argument))


def _on(extension: Extension, call: Namespace) -> None:
    extension.hooks.switch_on()
    extension.output.say("accel_magic is watching your cells.")


def _off(extension: Extension, call: Namespace) -> None:
    extension.timeline_when_switched_off = _whole_run(extension)
    extension.close_live_view("accel_magic was switched off")
    if extension.monitor.cluster:
        detach(extension)
    extension.hooks.switch_off()
    extension.output.say("accel_magic is off. The history is kept, and `%accel on` starts again.")


def _help(extension: Extension, call: Namespace) -> None:
    settings = extension.settings
    sections = {
        "Commands": [
            (command.usage(f"%accel {name}"), command.summary) for name, command in COMMANDS.items()
        ],
        "Cell magic": [
            ("%%accel", "Run this cell as usual, chart it, and say where its time went."),
            ("%%accel memory", "Run this cell as usual, and show where its peak memory goes."),
        ],
        "Settings": [
            (f"%config Accel.{name} = {getattr(settings, name)!r}", trait.help)
            for name, trait in settings.traits(config=True).items()
        ],
    }
    extension.output.show(help_view(sections))


_ACTIONS = {
    "status": _status,
    "watch": _watch,
    "history": _history,
    "report": _report,
    "explain": _explain,
    "fix": _fix,
    "doctor": _doctor,
    "who": _who,
    "free": _free,
    "fit": _fit,
    "guard": _guard,
    "attach": _attach,
    "detach": _detach,
    "autoload": _autoload,
    "on": _on,
    "off": _off,
    "help": _help,
}
