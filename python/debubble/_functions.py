"""Makes a function of a command, with the signature and the docstring that its options give it."""

import functools
import inspect
import json
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._progress import Listener
from ._results import Result
from ._values import file_names, input_error, option, schedule_options

# Elsewhere `schedule` is a name or a file to write.
TAKE_SCHEDULES = ("simulate", "check", "export", "replay", "search")
PROGRESS_HELP = """Whether to show progress on standard error, or a function to call with a message, the parts that are
    done and the parts in all. Defaults to showing it in a terminal or a notebook"""


@contextmanager
def always_saved(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A replay cannot run again for its picture, so its timelines are kept."""
    with tempfile.TemporaryDirectory(prefix="debubble-replay-") as folder:
        yield {"save": Path(folder, "replay.json")} | options


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    # The option that comes first, and needs no keyword.
    argument: str | None = None
    is_argument_required: bool = True
    # Whether it repeats exactly, so that it may run again for a notebook's picture.
    can_redraw: bool = False
    # Turns what only Python can give into options, for as long as the command runs.
    adapt: Callable[[dict[str, Any]], AbstractContextManager[dict[str, Any]]] = nullcontext

    @functools.cached_property
    def fields(self) -> list[dict[str, Any]]:
        return json.loads(_native.fields(self.name))

    def run(self, options: dict[str, Any]) -> Result:
        listener = Listener(options.pop("progress", None))
        options = {name: value for name, value in options.items() if value is not None}
        if "schedule" in options and self.name in TAKE_SCHEDULES:
            options = schedule_options(options.pop("schedule")) | options
        elif "schedule" in options and self.name == "predict":  # Its framework places the transfers.
            options["schedule"] = schedule_options(options["schedule"])["schedule"]
        with self.adapt(options) as adapted:
            options = {name: option(name, value) for name, value in adapted.items()}
            try:
                report = _native.run(self.name, json.dumps(options), listener)
            except _native.InputError as error:
                raise self.with_keyword(error, options) from None
            finally:
                listener.show("")
            return Result(report, self.drawer(options))

    def with_keyword(self, error: _native.InputError, options: dict[str, Any]) -> _native.InputError:
        """An error in a file names the file. This adds the option that gave it."""
        files = [
            field["name"] for field in self.fields if re.search("FILE|FOLDER|SCHEDULE|LAUNCH|SCRIPT", field["value"])
        ]
        headline = str(error).partition("\n")[0]
        blamed = [name for name in files if any(each in headline for each in file_names(options.get(name)))]
        return input_error(blamed[0], error) if len(blamed) == 1 and not getattr(error, "keyword", None) else error

    def drawer(self, options: dict[str, Any]) -> Callable[[Path], object] | None:
        """What writes a result's picture, if that is ever asked for."""
        if self.name == "replay" and (saved := Path(options["save"])).is_file():
            file = {"name": "the replay", "text": saved.read_text(encoding="utf-8")}
            return lambda path: Command("plot", "").run({"file": file, "output": path})
        if self.can_redraw and not options.get("fix"):
            return lambda path: self.run(options | {"output": path, "progress": False})
        return None

    def function(self) -> Callable[..., Result]:
        def call(*args: Any, **options: Any) -> Result:
            if len(args) > bool(self.argument):
                takes = f"only `{self.argument}`" if self.argument else "nothing"
                raise TypeError(f"{call.__name__}() takes {takes} without a keyword")
            if args and self.argument in options:
                raise input_error(str(self.argument), "it is given twice")
            return self.run(dict(zip([str(self.argument)], args, strict=False)) | options)

        call.__name__ = call.__qualname__ = "import_" if self.name == "import" else self.name
        call.__module__, call.__doc__ = "debubble", self.docstring()
        vars(call).update(__signature__=self.signature(), command=self)
        return call

    def signature(self) -> inspect.Signature:
        kinds = inspect.Parameter
        keywords = [field["name"] for field in self.fields if field["name"] != self.argument]
        default = kinds.empty if self.is_argument_required else None
        first = [kinds(self.argument, kinds.POSITIONAL_OR_KEYWORD, default=default)] if self.argument else []
        rest = [kinds(name, kinds.KEYWORD_ONLY, default=None) for name in [*keywords, "progress"]]
        return inspect.Signature(first + rest, return_annotation=Result)

    def docstring(self) -> str:
        helps = {field["name"]: field["help"] for field in self.fields} | {"progress": PROGRESS_HELP}

        def as_keyword(flag: re.Match[str]) -> str:
            keyword = flag[1].replace("-", "_")
            return f"`{keyword}`" if keyword in helps else flag[0]

        lines = [
            textwrap.fill(
                f"{name}: {' '.join(helps[name].split())}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
            for name in self.signature().parameters
        ]
        return f"{self.summary}\n\nArgs:\n" + re.sub(r"--([a-z][a-z-]*)", as_keyword, "\n".join(lines))
