#!/bin/bash
# One cell of a study for each task of a job array. Its arguments are those of `expunge study`:
#   sbatch --array=0-$(($(expunge study ARGUMENTS --count-cells) - 1)) deploy/slurm/study.sbatch ARGUMENTS
#SBATCH --job-name=expunge-study
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --output=expunge-study-%A-%a.log
set -euo pipefail

export HF_HUB_OFFLINE=1
export OMP_NUM_THREADS="${SLURM_CPUS_PER_TASK:-1}"

exec expunge study "$@" --cell "${SLURM_ARRAY_TASK_ID:?Submit this with --array}"
