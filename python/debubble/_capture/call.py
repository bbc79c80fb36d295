"""The script of `debubble.capture(function)`. Its argument is the file that `function.as_script` wrote."""

import pickle
import sys
from pathlib import Path


def main() -> None:
    sys.path[:], call = pickle.loads(Path(sys.argv.pop()).read_bytes())
    function, args = pickle.loads(call)
    function(*args)


if __name__ == "__main__":
    main()
