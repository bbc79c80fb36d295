"""The script of a child process that does GPU work. It finds this very copy of the package, however its parent did."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    from debubble.__main__ import main

    main()
