"""`python -m bayesgp`, the same as the `bayesgp` command."""

import sys

from bayesgp.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
