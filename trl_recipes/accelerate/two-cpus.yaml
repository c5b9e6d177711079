# Two processes on one machine without a GPU, to try the distributed path. Set `use_cpu: true` in the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_CPU
mixed_precision: "no"
use_cpu: true
num_machines: 1
num_processes: 2
