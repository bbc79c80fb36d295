"""What `debubble capture` asks of this package. It comes as one JSON argument."""

from dataclasses import dataclass

# Raised with the Rust side's, whenever the two would misunderstand each other.
PROTOCOL = 1


@dataclass(frozen=True)
class Settings:
    script: str
    is_module: bool
    args: list[str]
    nproc: int
    max_calls: int
    max_steps: int | None
    time_limit_s: float
