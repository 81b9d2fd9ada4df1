"""Judges what became of one job."""

from dataclasses import dataclass, field
from typing import Any

from soak.jobs import Job, mismatch


@dataclass
class Outcome:
    result: dict[str, Any] = field(default_factory=dict)  # empty if none came
    blow: str = ""  # the kill or cancel that may have reached it
    faults: list[str] = field(default_factory=list)
    seconds: float = 0  # in which it could be struck, if that is not its whole life


def is_cancelled(result: dict[str, Any]) -> bool:
    """A cancel that comes before the task exists leaves a refusal, or no result."""
    code = result.get("error", {}).get("code")
    return not result or code == "withdrawn" or (result.get("reason"), code) == ("cancelled", None)


def faults_of(job: Job, outcome: Outcome) -> list[str]:
    result = outcome.result
    wrong = mismatch(job, result)
    if outcome.blow == "cancel":
        is_sound = not wrong or is_cancelled(result)
    else:
        is_sound = not wrong or bool(outcome.blow)
    if is_sound and result.get("state") != "quarantined":
        return outcome.faults
    shown = {**wrong, **{name: result.get(name) for name in ("stderr", "hint")}}
    return [*outcome.faults, f"after {outcome.blow or 'no blow'}, it gave {shown}"[:900]]
