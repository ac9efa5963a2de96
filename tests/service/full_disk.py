#!/usr/bin/env python3
"""Fills the server's disk to the last byte, and then frees it again. Needs root, and iproute2."""

import contextlib

from facility import Facility, check_against_undisturbed, isolate, sh, until


def main():
    isolate()
    with Facility() as facility:
        facility.state.mkdir()
        sh("mount", "-t", "tmpfs", "-o", "size=100m", "none", facility.state)
        facility.callback(sh, "umount", "--lazy", facility.state)
        facility.start_server()
        jobs = facility.submit_pair(0)
        filler = facility.state / "filler"
        with contextlib.suppress(OSError):
            filler.write_bytes(bytes(101 << 20))

        refused = facility.run("simulate", "--models=models/000.txt", "--detach")
        assert refused.returncode == 1 and "is full" in refused.stderr, refused.stderr
        print(refused.stderr, end="")
        facility.start_worker()
        failed = facility.run("watch", jobs[0])
        assert failed.returncode == 1 and "is full" in failed.stderr, failed.stderr
        print(failed.stderr.splitlines()[-1])

        filler.unlink()
        until(lambda: not facility.thaw("jobs", "--unfinished")["jobs"])
        facility.thaw("retry", *jobs)
        results = [facility.results(job) for job in jobs]
        assert len(facility.thaw("jobs")["jobs"]) == 2
    check_against_undisturbed(results, 1)


if __name__ == "__main__":
    main()
