# One node, a copy of the model on each GPU. Both of `sofake train`'s shortcuts apply.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 1
num_processes: 8
