"""Python runs this before the user's script, since its folder heads PYTHONPATH."""

import os
import sys
from pathlib import Path

if os.environ.get("RANK", "0") == "0":
    sys.path.append(str(Path(__file__).parents[5]))  # which holds optiml
    from optiml.languages.triton.watch.watcher import watch

    watch()
