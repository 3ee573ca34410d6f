"""Sums over any number of recorded Runs, and the words for their figures."""

from collections import Counter
from decimal import Decimal

from sergent_harness.records.recorded import RecordedRun
from sergent_observability.redaction import Json

UNKNOWN = "unknown"
AT_LEAST = "at least "


class Totals:
    """Sums of what is known, with counts of the Runs whose tokens or cost are partly unknown."""

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.calls = self.input_tokens = self.output_tokens = 0
        self.cost = Decimal(0)
        self.without_tokens = self.without_cost = 0

    def add(self, run: RecordedRun) -> None:
        usage, spent = run.usage, run._spent
        self.statuses[run.status] += 1
        if error := run.error:
            self.errors[error.kind] += 1
        self.calls += usage.calls
        self.input_tokens += spent.input_tokens or 0
        self.output_tokens += spent.output_tokens or 0
        self.cost += spent.cost or 0
        self.without_tokens += None in (usage.input_tokens, usage.output_tokens)
        self.without_cost += usage.cost is None

    @property
    def runs(self) -> int:
        return self.statuses.total()

    def cost_text(self) -> str:
        return total_text(dollars(self.cost), self.cost, self.without_cost)

    def tokens_text(self) -> str:
        text = f"{self.input_tokens:,} in, {self.output_tokens:,} out"
        return total_text(text, self.input_tokens + self.output_tokens, self.without_tokens)

    def as_json(self) -> Json:
        tokens = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        cost = f"{self.cost:f}"
        return {
            "runs": self.runs,
            "statuses": dict(self.statuses),
            "errors": dict(self.errors),
            "calls": self.calls,
            **(dict.fromkeys(tokens) if self.without_tokens else tokens),
            "cost": None if self.without_cost else cost,
            "known": tokens | {"cost": cost},
            "runs_without_tokens": self.without_tokens,
            "runs_without_cost": self.without_cost,
        }


def total_text(
    text: str, amount: Decimal | int | None, unknown_parts: int, at_least: str = AT_LEAST
) -> str:
    """Mark `text`, which shows the known `amount`, as a lower bound if some parts are unknown."""
    return text if not unknown_parts else at_least + text if amount else UNKNOWN


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: Decimal | None) -> str:
    if cost is None:
        return UNKNOWN
    whole, _, cents = f"{cost:,.6f}".partition(".")
    return f"${whole}.{cents.rstrip('0'):0<2}"


def duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def token_count(sent: int | None, received: int | None) -> str:
    return UNKNOWN if sent is None or received is None else f"{sent + received:,}"
