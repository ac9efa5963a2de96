#!/usr/bin/env python3
"""Kills the server and workers at random during real jobs, and compares with an undisturbed run."""

import argparse
import collections
import concurrent.futures
import contextlib
import os
import random
import signal
import threading
import time
from pathlib import Path

from facility import Facility, check_against_undisturbed, until

LEASE = "--lease-seconds=2"


def keep_busy(facility, stop):
    """Submits jobs while the kills go on. Returns the ids that were acknowledged."""
    jobs = []
    while not stop.wait(0.05):
        if len(jobs) - facility.log().count(": succeeded") < 6:
            jobs += facility.submit_pair(len(jobs) // 2)
    return jobs


def kill_at_random(facility, kills, chance):
    server = facility.start_server(LEASE)
    workers = [facility.start_worker() for _ in range(2)]
    victims = collections.Counter()
    stop = threading.Event()

    def tasks_ended():
        return facility.log().count(") ended after")

    with concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as ending:
        ending.callback(stop.set)
        submitting = pool.submit(keep_busy, facility, stop)
        ended = 0
        while victims.total() < kills:
            # A task that loses 15 workers is taken for their killer, so work must get done too.
            until(lambda ended=ended: tasks_ended() > ended or submitting.done())
            time.sleep(chance.expovariate(1 / 0.05))
            victim = chance.choice(["server", "whole worker", "task's process"])
            index = chance.randrange(len(workers))
            pid = workers[index].pid
            if victim == "server":
                server.kill()
                server.wait()
                server = facility.start_server(LEASE)
            elif victim == "whole worker":
                workers[index].kill()
                workers[index] = facility.start_worker()
            else:
                children = Path(f"/proc/{pid}/task/{pid}/children")
                os.kill(int(until(children.read_text)), signal.SIGKILL)
            victims[victim] += 1
            ended = tasks_ended()
    print(
        f"Killed: {dict(victims)}. Tasks lost with a worker: {facility.log().count('runs again')}"
    )
    return submitting.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with Facility() as facility:
        jobs = kill_at_random(facility, args.kills, random.Random(args.seed))
        results = [facility.results(job) for job in jobs]
        listed = [job["id"] for job in facility.thaw("jobs", "--limit=1000")["jobs"]]
        assert sorted(listed) == jobs, "a job was lost or doubled"
    check_against_undisturbed(results, len(jobs) // 2)


if __name__ == "__main__":
    main()
