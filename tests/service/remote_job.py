#!/usr/bin/env python3
"""Times `thaw ARGUMENT...` on a server, against the time of the job's own tasks. Needs root.

Give files by their full paths. The worker cannot see the store, so it reads them over TLS too.
"""

import json
import sys
import time

from facility import Facility, until

with Facility() as facility:
    facility.start_server()
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none state/blobs && exec "$@"', "sh"]
    facility.start("thaw-worker", "--profile=state/worker.toml", "--cache=.", prefix=hide)
    until(lambda: len(facility.thaw("workers")["workers"]) == 2)
    start = time.monotonic()
    facility.thaw(*sys.argv[1:], "--out=out")
    wall = time.monotonic() - start
    stages = json.loads((facility.folder / "out/summary.json").read_text())["timings"]["stages"]
    own = sum(stage["task_seconds"] for stage in stages)
    print(f"The command took {wall:.1f} s, {wall / own - 1:.1%} more than its tasks' {own:.1f} s.")
