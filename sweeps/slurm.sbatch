#!/usr/bin/env bash
# A sweep on Slurm that requeues itself until it is done:  sbatch sweeps/slurm.sbatch SWEEP.yaml [OPTION...]
# Submit it with monna's environment active. With --nodes above 1, also export MLFLOW_TRACKING_URI.
#SBATCH --job-name=monna
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

if ((SLURM_JOB_NUM_NODES > 1)); then
    : "${MLFLOW_TRACKING_URI:?several nodes need an MLflow server that all of them reach}"
    port=$((20000 + SLURM_JOB_ID % 10000))
    export RAY_ADDRESS="$SLURMD_NODENAME:$port" RAY_AUTH_MODE=token
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_AUTH_TOKEN
    node=(ray start --block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK")
    # Slurm ends these with the job.
    "${node[@]}" --head --port="$port" --include-dashboard=false &
    srun --nodes=$((SLURM_JOB_NUM_NODES - 1)) --ntasks=$((SLURM_JOB_NUM_NODES - 1)) --exclude="$SLURMD_NODENAME" \
        "${node[@]}" --address="$RAY_ADDRESS" &
    timeout 300 bash -c 'until ray health-check --address "$RAY_ADDRESS" 2> /dev/null; do sleep 2; done'
fi

monna run "$@" &
sweep=$!
# A minute before the time limit: let the trials checkpoint, then go back into the queue.
trap 'kill -TERM $sweep; wait $sweep || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
# Preemption, which Slurm requeues by itself, or scancel.
trap 'kill -TERM $sweep; wait $sweep; exit' TERM
wait $sweep
