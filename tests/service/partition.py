#!/usr/bin/env python3
"""Cuts a worker off from the server during a real job. Needs root, and iproute2.

The two are in network namespaces of their own, and the worker cannot see the server's store.
"""

import os
import subprocess

from facility import Facility, check_against_undisturbed, isolate, sh, until

PARTICLES = 2000


def main():
    isolate()
    node = subprocess.Popen(["unshare", "--net", "--mount", "sleep", "infinity"])
    until(lambda: os.readlink(f"/proc/{node.pid}/exe").endswith("sleep"))
    on_node = ["nsenter", "--target", str(node.pid), "--net", "--mount"]
    sh("ip", "link", "add", "near", "type", "veth", "peer", "far", "netns", str(node.pid))
    for prefix, link, number in [([], "near", 1), (on_node, "far", 2)]:
        sh(*prefix, "ip", "address", "add", f"192.0.2.{number}/24", "dev", link)
        sh(*prefix, "ip", "link", "set", link, "up")

    with Facility("192.0.2.1") as facility:
        facility.start_server()
        sh(*on_node, "mount", "-t", "tmpfs", "none", facility.state / "blobs")
        far = facility.start_worker(on_node)
        jobs = facility.submit_pair(0, PARTICLES)
        until(lambda: "Scoring" in str(facility.thaw("workers")))
        sh(*on_node, "ip", "link", "set", "far", "down")
        until(lambda: "runs again" in facility.log())
        print(next(line for line in facility.log().splitlines() if "runs again" in line))

        near = facility.start_worker()
        until(lambda: any(line.endswith(f":{near.pid}") for line in facility.log().splitlines()))
        near.terminate()
        sh(*on_node, "ip", "link", "set", "far", "up")
        results = [facility.results(job) for job in jobs]
        until(lambda: facility.log().count(f":{far.pid} joined") == 2)
        late = [line for line in facility.log("thaw-worker").splitlines() if "score" in line][0]
        assert not late.endswith("done"), "the late result was taken"
        print(late)
        node.kill()
    check_against_undisturbed(results, 1, count=PARTICLES)


if __name__ == "__main__":
    main()
