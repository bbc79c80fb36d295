"""What commands return."""

import base64
import html
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._native import Report

# The field that holds a result's table: the first of these that it has.
TABLES = ("plans", "schedules", "causes", "verdicts", "gradients", "timing", "points", "workers", "stages", "findings")


class Record(dict[str, Any]):
    """A JSON object, whose fields are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r}; there are {', '.join(self)}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


def as_frame(fields: dict[str, Any], field: str | None) -> Any:
    import pandas

    tables = [name for name in TABLES if isinstance(fields.get(name), list)]
    field = field or next(filter(fields.get, tables), next(iter(tables), None))
    if field is not None and not isinstance(fields.get(field), list):
        lists = ", ".join(name for name, value in fields.items() if isinstance(value, list))
        raise ValueError(f"field: {field!r} is no table; the tables are {lists}")
    return pandas.json_normalize(fields[field] if field else fields)


class Table(Record):
    """A latency table, as its file has it. `costs=` takes it."""

    def to_dict(self) -> dict[str, Any]:
        """A plain copy."""
        return json.loads(json.dumps(self))

    def to_pandas(self, field: str | None = None) -> Any:
        """A row for each stage."""
        return as_frame(self.to_dict(), field)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `--costs` takes. An older file stays whole until the new one is."""
        with tempfile.TemporaryDirectory(dir=Path(path).absolute().parent) as folder:
            Path(folder, "table").write_text(json.dumps(self, indent=1) + "\n", encoding="utf-8")
            os.replace(Path(folder, "table"), path)


class Result:
    """A command's answer. The fields of its JSON are attributes, and `str` gives what the command prints."""

    def __init__(self, report: Report, draw: Callable[[Path], object] | None) -> None:
        """`draw` writes its picture."""
        self._report: Report | None = report
        self._json, self._draw, self._text = report.json() or "{}", draw, ""  # Under a launcher, only rank 0 has one.
        self._warnings, self._refusal = report.warnings(), report.refusal()
        self._fields: Record = json.loads(self._json, object_hook=Record)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Record.__getattr__(self._fields, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields]

    def __getstate__(self) -> dict[str, Any]:
        """A pickled result keeps all but its picture."""
        return vars(self) | {"_text": self.text, "_report": None, "_draw": None}

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return json.loads(self._json)

    def to_pandas(self, field: str | None = None) -> Any:
        """One of its lists as a `DataFrame`. Defaults to the main one, such as `workers` or `schedules`."""
        return as_frame(self.to_dict(), field)

    def to_svg(self) -> str | None:
        """Its picture, if it has one."""
        if (svg := self._report and self._report.svg()) or not self._draw:
            return svg or None
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "picture.svg")
            self._draw(path)
            return path.read_text(encoding="utf-8") if path.exists() else None

    @property
    def text(self) -> str:
        """What the command prints on standard output. For `export` that is the file."""
        return self._report.text() if self._report else self._text

    def __str__(self) -> str:
        return self.text + (self._refusal or "")

    def __repr__(self) -> str:
        return "".join(f"warning: {warning}\n" for warning in self._warnings) + str(self).rstrip()

    def _repr_html_(self) -> str:
        try:
            svg = self.to_svg()
        except ValueError:  # Dumps, for one, cannot be drawn.
            svg = None
        # As an image, its styles cannot reach the notebook's page.
        source = svg and f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
        picture = f'<img src="{source}" alt="timeline" style="max-width: 100%">' if source else ""
        return f"{picture}<pre>{html.escape(repr(self))}</pre>"
