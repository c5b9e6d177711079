# Two nodes of eight GPUs that share the workspace. It needs deepspeed.
# On each node, pass --machine_rank and --main_process_ip to `accelerate launch`.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
mixed_precision: bf16
num_machines: 2
num_processes: 16
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
deepspeed_config:
  deepspeed_multinode_launcher: standard
  zero_stage: 2
