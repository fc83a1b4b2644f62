"""`python -m cellcube` is the `cellcube` command, for where the scripts are not on PATH."""

import os
import sys

from ._errors import Error
from ._server import binary

if __name__ == "__main__":
    try:
        os.execv(binary(), ["cellcube", *sys.argv[1:]])
    except (Error, OSError) as error:
        sys.exit(f"error: the cellcube binary cannot be run: {error}")
