# A Ray cluster on AWS: a CPU head that also serves MLflow, and spot GPU workers that come and go with the sweep.
# Set `ImageId`, then from this folder:  ray up cluster.yaml.  docs/cluster.md has the other steps.
cluster_name: monna
auth_mode: token            # `ray up` makes the token and copies it to the nodes; it is not in this file
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # `ray down` then stops the head rather than deleting it, so the next `ray up` has little to install.
  cache_stopped_nodes: true
  # With no rules here, Ray's security group admits SSH, and everything else only from the cluster's own nodes.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}     # no trial competes with MLflow and the launcher
    max_workers: 0
    # After an edit below, the next `ray up` replaces the head, and the store's volume moves to the new one.
    node_config:
      InstanceType: m6i.xlarge
      # Put the id of your region's current image here. Ray's default is too old for torch. To look it up:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image ami-REPLACE-ME
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, VolumeType: gp3}
  gpu_worker:
    resources: {CPU: 4, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, VolumeType: gp3}

file_mounts:
  ~/monna: .
rsync_exclude: ["**/.git", "**/.venv", "**/monna-runs", "**/__pycache__"]
rsync_filter: [.gitignore]

setup_commands:
  - test -d ~/uv || python3 -m pip install --target ~/uv uv
  - test -d ~/venv || ~/uv/bin/uv venv --python 3.11 ~/venv
  - grep -q 'venv/bin' ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc

# The workers install the head's exact versions, however many days later they start.
head_setup_commands:
  - ~/uv/bin/uv pip install --python ~/venv -e ~/monna 'ray[default]' boto3
  - ~/uv/bin/uv pip freeze --python ~/venv > ~/requirements.txt
  - >-
    grep -q MLFLOW_TRACKING_URI ~/.bashrc ||
    echo 'export RAY_ADDRESS=auto MLFLOW_TRACKING_URI="http://$(hostname -I | cut -d" " -f1):5000"' >> ~/.bashrc
cluster_synced_files: [~/requirements.txt]
worker_setup_commands:
  - ~/uv/bin/uv pip install --python ~/venv -r ~/requirements.txt

head_start_ray_commands:
  # The store has an EBS volume of its own, which the first `ray up` makes. Size it by the estimate of `monna plan`.
  - python -m monna_sweeps.launch.store_volume ~/store --gib 500
  # MLflow has no login, so it listens on the private address only. flock keeps a second `ray up` from starting another.
  - >-
    mountpoint -q ~/store && HEAD=$(hostname -I | cut -d' ' -f1) &&
    (MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    setsid flock --nonblock ~/store/server.lock mlflow server --host $HEAD --port 5000
    --allowed-hosts $HEAD:5000,localhost:5000,127.0.0.1:5000
    --backend-store-uri sqlite:///$HOME/store/mlflow.db --serve-artifacts --artifacts-destination $HOME/store/artifacts
    >> ~/store/server.log 2>&1 < /dev/null &)
  - >-
    ulimit -n 65536; ray status > /dev/null 2>&1 ||
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
