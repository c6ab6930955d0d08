"""What a search counts as it goes."""

from dataclasses import dataclass

from optiml.core.records import Usage

_WRONG_AUDITS = 0.2  # the share at which skipping stops


@dataclass
class Spending:
    gpu_seconds: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0.0

    def charge(self, usage: Usage | None) -> None:
        if usage is not None:
            self.dollars += usage.dollars or 0.0
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens


@dataclass
class Audits:
    """Timings of programs that their forecasts had ruled out."""

    asked: int = 0
    answered: int = 0
    wrong: int = 0  # it beat the best after all
    disagree: bool = False  # too many were wrong, at some time

    def count(self, *, is_wrong: bool) -> None:
        self.answered += 1
        self.wrong += is_wrong
        self.disagree |= self.wrong > _WRONG_AUDITS * self.answered
