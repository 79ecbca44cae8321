#!/usr/bin/env bash
# A sweep on Slurm that requeues itself until it is done:  sbatch sweeps/slurm.sbatch SWEEP.yaml [OPTION...]
# Submit it with monna's environment active. With --nodes above 1, also export MLFLOW_TRACKING_URI.
#SBATCH --job-name=monna
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

sweep=
stop_sweep() { [ -n "$sweep" ] && kill -TERM "$sweep" && wait "$sweep"; }
# A minute before the time limit: let the trials checkpoint, then go back into the queue.
trap 'stop_sweep || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
# Preemption, which Slurm requeues by itself, or scancel.
trap 'stop_sweep; exit' TERM

start_ray() {
    # Slurm ends these with the job. They are deaf to its SIGTERM, which leaves the trials time to save.
    # Ray would size its object store by the node's memory, and not by the job's.
    srun --overlap --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
        env --block-signal=TERM ray start --block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK" \
        --object-store-memory=$(((${SLURM_MEM_PER_NODE:-0} > 0 ? SLURM_MEM_PER_NODE : 8192) * 2 ** 20 / 4)) "${@:2}" &
    steps+=($!)
}

wait_until() {
    until "$@"; do
        for step in "${steps[@]}"; do
            kill -0 "$step" 2> /dev/null || { echo "Ray did not start on every node: see above." >&2 && exit 1; }
        done
        ((SECONDS < 600)) || { echo "Ray's nodes have not all joined after ten minutes." >&2 && exit 1; }
        sleep 2
    done
}

head_listens() { (: > "/dev/tcp/$SLURMD_NODENAME/$port") 2> /dev/null; }

all_have_joined() {
    timeout 60 python -c 'import ray, sys
ray.init(logging_level="error")
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]))' "$SLURM_JOB_NUM_NODES" 2> /dev/null
}

if ((SLURM_JOB_NUM_NODES > 1)); then
    : "${MLFLOW_TRACKING_URI:?several nodes need an MLflow server that all of them reach}"
    port=$((20000 + SLURM_JOB_ID % 10000)) steps=()
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_ADDRESS="$SLURMD_NODENAME:$port" RAY_AUTH_MODE=token RAY_AUTH_TOKEN
    start_ray "$SLURMD_NODENAME" --head --port="$port" --include-dashboard=false
    wait_until head_listens
    for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
        [ "$node" = "$SLURMD_NODENAME" ] || start_ray "$node" --address="$RAY_ADDRESS"
    done
    wait_until all_have_joined
fi

monna run "$@" &
sweep=$!
wait $sweep
