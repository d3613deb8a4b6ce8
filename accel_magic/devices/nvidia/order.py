"""Which cards CUDA sees, and in what order. NVML itself ignores CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accel_magic.model.readings import Card


def visible_cards(cards: Sequence[Card], variable: str | None) -> list[Card]:
    """The cards that CUDA numbers 0, 1, ... under this value of CUDA_VISIBLE_DEVICES."""
    # A board in MIG mode stands for its first instance.
    boards = list({card.board: card for card in reversed(cards)}.values())[::-1]
    if variable is None:
        return boards
    entries = [entry.strip() for entry in variable.split(",")]
    by_uuid = entries[0].startswith(("GPU-", "MIG-"))
    visible: list[Card] = []
    for entry in entries:
        card = _by_uuid(entry, cards, boards) if by_uuid else _by_index(entry, boards)
        if card is None:
            break
        if card in visible:
            return []
        visible.append(card)
    return visible


def _by_index(entry: str, boards: Sequence[Card]) -> Card | None:
    number = re.match(r"\+?[0-9]{1,9}", entry)  # CUDA reads "1gpu" as 1
    return next((card for card in boards if number and card.board == int(number[0])), None)


def _by_uuid(entry: str, cards: Sequence[Card], boards: Sequence[Card]) -> Card | None:
    if entry.startswith("MIG-GPU-"):
        board, _, path = entry.removeprefix("MIG-").partition("/")
        found = [c for c in cards if (c.parent_uuid or "").startswith(board) and c.mig_path == path]
    elif entry.startswith("MIG-"):
        found = [card for card in cards if card.uuid.startswith(entry)]
    elif entry.startswith("GPU-"):
        found = [card for card in boards if (card.parent_uuid or card.uuid).startswith(entry)]
    else:
        found = []
    return found[0] if len(found) == 1 else None
