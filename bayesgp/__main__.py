"""The `bayesgp` command, and `python -m bayesgp`, as a process of their own."""

import gc
import sys

from bayesgp.cli.app import main


def run() -> None:
    """Imports make millions of lasting objects. Searching them for garbage would take a quarter of a short run."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
