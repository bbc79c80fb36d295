"""`debubble.capture(function)`: the function is pickled, and `call` is the script that calls it in each rank."""

import contextlib
import inspect
import io
import linecache
import marshal
import pickle
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from .._values import input_error


@contextlib.contextmanager
def as_script(options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    options, function = {"python": sys.executable} | options, options.get("script")
    if not callable(function):
        yield options | ({"args": shlex.split(options["args"])} if isinstance(options.get("args"), str) else {})
        return
    with tempfile.TemporaryDirectory(prefix="debubble-function-") as folder:
        path = Path(folder, "function.pickle")
        path.write_bytes(pickle.dumps((sys.path, pickled(function, tuple(options.get("args", ()))))))
        yield options | {"script": f"{__package__}.call", "module": True, "args": [path]}


def pickled(function: Any, args: tuple[Any, ...]) -> bytes:
    """A test's module may have no name that another process could import, so its functions go by value."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            """Cloudpickle drops the name of a function's file, which findings need. A notebook's cell has only its lines."""
            if not isinstance(value, CodeType):
                return super().reducer_override(value)
            return code_in_file, (marshal.dumps(value), linecache.getlines(value.co_filename))

    module = inspect.getmodule(getattr(function, "func", function))
    name = getattr(module, "__name__", "")
    by_value = "test" in name.rpartition(".")[2] and name not in cloudpickle.list_registry_pickle_by_value()
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        Pickler(file := io.BytesIO()).dump((function, args))
        return file.getvalue()
    except (TypeError, pickle.PicklingError) as error:
        raise input_error("script", f"the function cannot be sent to the ranks: {error}") from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)


def code_in_file(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code
