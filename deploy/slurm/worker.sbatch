#!/bin/bash
# A Celery worker on one GPU. Submit it with `expunge` on the PATH and the EXPUNGE_* settings exported.
#SBATCH --job-name=expunge-worker
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=expunge-worker-%j.log
set -euo pipefail

# Public weights come from the store: see `expunge backbone fetch`.
export HF_HUB_OFFLINE=1
export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"

# Without exec, the signal would stop at this shell.
exec expunge worker --requeue --idle-seconds "${EXPUNGE_IDLE_SECONDS:-300}"
