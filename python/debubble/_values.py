"""From Python's values to the JSON that `debubble-api` reads options from."""

import csv
import dataclasses
import enum
import io
import math
import os
import sys
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from ._native import InputError
from ._results import Result


def input_error(keyword: str, cause: object) -> InputError:
    error = InputError(f"{keyword}: {cause}")
    error.keyword = keyword
    return error


def option(keyword: str, value: Any) -> Any:
    try:
        return plain(value, is_in_file=False)
    except (TypeError, RecursionError) as error:
        raise input_error(keyword, error) from None


def file_names(value: Any) -> list[str]:
    """What an error would call the files that an option gives."""
    if isinstance(value, list):
        return [name for item in value for name in file_names(item)]
    if isinstance(value, dict):
        return [value["name"] if set(value) == {"name", "text"} else "the given object"]
    return [value] if value and isinstance(value, str) else []


def plain(value: Any, is_in_file: bool) -> Any:
    """A dict or a config stands for a file. What JSON cannot hold is an error in an option, and is named in a file."""
    if isinstance(value, enum.Enum):
        return plain(value.value if isinstance(value.value, str) else value.name, is_in_file)
    if isinstance(value, float) and not math.isfinite(value):
        return None if is_in_file else str(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (os.PathLike, bytes)):
        return os.fsdecode(value)
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, Mapping):
        return {str(name): plain(item, True) for name, item in value.items()}
    if isinstance(value, type) or callable(value):
        if is_in_file:
            return getattr(value, "__name__", type(value).__name__)
    elif hasattr(value, "tolist"):
        return plain(value.tolist(), is_in_file)
    elif dataclasses.is_dataclass(value) and not hasattr(value, "to_json_string"):
        return {field.name: plain(getattr(value, field.name, None), True) for field in dataclasses.fields(value)}
    elif hasattr(value, "to_dict"):
        return plain(value.to_dict(), True)
    elif isinstance(value, Iterable) and not isinstance(value, io.IOBase):
        return [plain(item, is_in_file) for item in value]
    elif is_in_file:
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot stand here")


def schedule_options(schedule: Any) -> dict[str, Any]:
    """SCHEDULE may also be lists of actions, an export, or a live schedule of PyTorch's, which brings its own options."""
    pipelining = sys.modules.get("torch.distributed.pipelining.schedules")
    if pipelining and isinstance(schedule, pipelining._PipelineSchedule):
        from ._live import describe

        try:
            rows, options = describe(schedule)
        except ValueError as error:
            raise input_error("schedule", error) from None
        return {"schedule": as_csv(type(schedule).__name__, rows), **options}
    if isinstance(schedule, Result):
        if "exported" not in schedule.to_dict():
            raise input_error(
                "schedule", "this result holds no schedule; give `output` to its call, and that file here"
            )
        return {"schedule": {"name": "the exported schedule", "text": schedule.text}}
    if isinstance(schedule, Mapping) and schedule and set(schedule) == set(range(len(schedule))):
        schedule = [schedule[rank] for rank in range(len(schedule))]
    if isinstance(schedule, Iterable) and not isinstance(schedule, (str, bytes, Mapping, io.IOBase)):
        return {"schedule": as_csv("the schedule", schedule)}
    return {"schedule": schedule}


def as_csv(name: str, rows: Iterable[Any]) -> dict[str, str]:
    text = io.StringIO()
    for worker, row in enumerate(rows):
        is_list = isinstance(row, Iterable) and not isinstance(row, str)
        if not (cells := [str(cell) for cell in row if cell is not None] if is_list else []):
            raise input_error("schedule", f"worker {worker} needs a list of actions, and has {row!r}")
        csv.writer(text, lineterminator="\n").writerow(cells)
    return {"name": name, "text": text.getvalue()}
