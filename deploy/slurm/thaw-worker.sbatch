#!/bin/sh
# For thaw-server --slurm-script. Set the partition, the sizes and the three paths for your site. The
# nodes must see those paths, and only the server's account should be able to read worker.toml.
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --output=/shared/thaw/logs/worker-%j.log
# Or else the limits of the server's host, such as a login node's on CPU time, would apply.
#SBATCH --propagate=NONE
# The server submits another if there is still work.
#SBATCH --no-requeue
# Shortly before the time limit, as on preemption, the worker hands its task back.
#SBATCH --signal=B:TERM@30

exec /shared/thaw/bin/thaw-worker --profile /shared/thaw/worker.toml --idle-exit 120 \
  --threads "$SLURM_CPUS_ON_NODE" --cache "${TMPDIR:-/var/tmp}"
