"""`python -m sweepyard` is the `sweepyard` command."""

import sys

from sweepyard.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
