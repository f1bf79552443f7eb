"""`python -m lmcache`."""

import sys

from lmcache.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
