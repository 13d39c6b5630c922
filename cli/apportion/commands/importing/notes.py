"""What the user must hear about an import, with each thing said once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum


class Topic(StrEnum):
    SKIPPED = "Skipped"
    CHANGED = "Changed or left out"
    ASSUMED = "Assumed"
    NEXT = "Next"


@dataclass(frozen=True)
class ImportNote:
    topic: Topic
    text: str


class Notes:
    """The notes about one autoscaler, or about the import as a whole."""

    def __init__(self) -> None:
        self._notes: dict[ImportNote, list[str]] = {}

    def __iter__(self) -> Iterator[tuple[ImportNote, list[str]]]:
        return iter(self._notes.items())

    def add(self, topic: Topic, text: str, *details: str) -> None:
        """What is likely to differ for every app goes in `details`, so that the text can be shared."""
        self._notes.setdefault(ImportNote(topic, text), []).extend(details)

    def extend(self, others: "Notes") -> None:
        for note, details in others:
            self.add(note.topic, note.text, *details)

    def at_most(self, limit: int, field: str, value: int) -> int:
        if value > limit:
            self.add(Topic.CHANGED, f"{field} was lowered to {limit}, the most that is allowed.")
        return min(value, limit)


def grouped(general: Notes, by_app: Sequence[tuple[str, Notes]]) -> list[str]:
    """Lines under a heading for each topic."""
    apps_by_note: dict[ImportNote, dict[str, list[str]]] = {note: {} for note, _ in general}
    for app, notes in by_app:
        for note, details in notes:
            apps_by_note.setdefault(note, {})[app] = details
    everyone, lines = [app for app, _ in by_app], []
    for topic in Topic:
        found = [(note, apps) for note, apps in apps_by_note.items() if note.topic is topic]
        lines += ["", f"{topic}:"] if found else []
        for note, apps in found:
            lines.append(f"- {note.text}")
            if apps and (len(everyone) > 1 or any(apps.values())):
                lines.append(f"  For {_names(apps, everyone)}.")
    return lines


def _names(apps: dict[str, list[str]], everyone: list[str]) -> str:
    """As short as it can be while it still tells of every app whether it is meant."""
    if any(apps.values()):
        return ", ".join(f"{app} ({', '.join(details)})" for app, details in apps.items())
    others = sorted(set(everyone) - set(apps))
    if not others:
        return f"all {len(apps)} apps"
    return f"all apps but {', '.join(others)}" if 3 * len(others) < len(apps) else ", ".join(apps)
