#!/usr/bin/env python3
"""Has a server get its workers from a real Slurm, which preempts one of them.

Needs root, and Debian's slurm-wlm, munge and iproute2. The cluster is one node, in a network
namespace that has only loopback.
"""

import os
import socket
import subprocess

from facility import PROGRAMS, ROOT, Facility, check_against_undisturbed, isolate, sh, until

PARTICLES = 2000
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/controller
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def start_slurm(facility):
    folder = facility.folder / "slurm"
    (folder / "controller").mkdir(parents=True)
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    # Slurm resolves no address on a machine that has only 127.0.0.1.
    sh("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    sh("mungekey", f"--keyfile={folder}/munge.key")

    def start(*words):
        daemon = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        facility.callback(daemon.wait)
        facility.callback(daemon.kill)

    kinds = ["key-file", "pid-file", "seed-file"]
    files = [f"--{kind}={folder}/munge.{kind[:-5]}" for kind in kinds]
    facility.folder.chmod(0o755)
    start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
    until((folder / "munge.socket").exists, 10)
    start("slurmctld", "-D")
    start("slurmd", "-D")
    until(lambda: sh("sinfo", "--noheader", "--partition=usual", "--format=%t") == "idle\n", 60)


def write_script(facility):
    """The shipped one, for a node with one core to a job and no GPU."""
    text = (ROOT / "deploy/slurm/thaw-worker.sbatch").read_text()
    for usual, here in {
        "#SBATCH --gpus=1\n": "",
        "--cpus-per-task=8": "--cpus-per-task=1",
        "#SBATCH --mem=32G\n": "",
        "/shared/thaw/worker.toml": str(facility.state / "worker.toml"),
        "/shared/thaw/bin": str(PROGRAMS),
        "/shared/thaw/logs": str(facility.folder),
        "--idle-exit 120": "--idle-exit 5",
    }.items():
        assert usual in text, usual
        text = text.replace(usual, here)
    (facility.folder / "worker.sbatch").write_text(text)


def main():
    isolate()
    with Facility() as facility:
        start_slurm(facility)
        write_script(facility)
        facility.start_server("--slurm-script=worker.sbatch", "--slurm-max-jobs=2")
        most = 0

        def allocations():
            nonlocal most
            count = sh("squeue", "--noheader", "--partition=usual").count("\n")
            most = max(most, count)
            return count

        jobs = [job for seed in range(3) for job in facility.submit_pair(seed, PARTICLES)]
        until(lambda: allocations() and "Scoring" in str(facility.thaw("workers")))
        sh("sbatch", "--partition=urgent", "--ntasks=2", "--output=/dev/null", "--wrap=sleep 1")
        until(lambda: "was handed back" in facility.log(), 60)
        until(lambda: allocations() >= 0 and not facility.thaw("jobs", "--unfinished")["jobs"])
        results = [facility.results(job) for job in jobs]
        until(lambda: allocations() == 0, 60)
        assert most == 2, most
        assert "runs again" not in facility.log(), "a preempted task was blamed"
        for line in facility.log().splitlines():
            if any(word in line for word in ["Slurm", "handed back", "joined", "left"]):
                print(line)
    check_against_undisturbed(results, 3, count=PARTICLES)


if __name__ == "__main__":
    main()
