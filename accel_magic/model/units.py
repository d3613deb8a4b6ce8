"""Sizes, durations and long lines, to and from text."""

import re

KIB, MIB, GIB = 2**10, 2**20, 2**30
UNKNOWN = "n/a"

_PREFIXES = "KMGTPE"
_SIZE = re.compile(r"\s*(\d{1,24}(?:\.\d*)?|\.\d+)\s*(?:([KMGTPE])(?:i?B|i)?|B|bytes?)?\s*", re.I)


def parse_size(text: str) -> int:
    """Read `12GiB`, `12 gb` or `512 bytes`. K, M and G are always powers of 1024."""
    match = _SIZE.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a size such as '12GiB'")
    number, prefix = match.groups()
    scale: int = 1024 ** (_PREFIXES.index(prefix.upper()) + 1) if prefix else 1
    return int(number) * scale if number.isdigit() else int(float(number) * scale)


def parse_seconds(text: str) -> float:
    """Read `12h`, `90s` or `1h 30min`."""
    units = r"d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
    part = rf"(\d{{1,9}}(?:\.\d+)?) *({units}) *"
    if not re.fullmatch(f"(?:{part})+", text.strip().lower()):
        raise ValueError(f"{text!r} is not a time such as '12h' or '90s'")
    scales = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    return sum(float(number) * scales[unit[0]] for number, unit in re.findall(part, text.lower()))


def format_bytes(size: int | None, *, decimals: int | None = None) -> str:
    """Write a size with three significant digits, or with fixed `decimals` as PyTorch does."""
    if size is None:
        return UNKNOWN
    if abs(size) < KIB:
        return f"{size} B"
    power = min((abs(size).bit_length() - 1) // 10, len(_PREFIXES))
    value = size / 1024**power
    if decimals is None:
        decimals = 2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0
    return f"{value:.{decimals}f} {_PREFIXES[power - 1]}iB"


def format_change(size: int | None) -> str:
    return f"+{format_bytes(size)}" if size is not None and size > 0 else format_bytes(size)


def format_percent(percent: float | None) -> str:
    return UNKNOWN if percent is None else f"{percent:.0f}%"


def format_seconds(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_whole_seconds(seconds: float) -> str:
    return format_seconds(round(seconds)).replace(".0 s", " s")


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
