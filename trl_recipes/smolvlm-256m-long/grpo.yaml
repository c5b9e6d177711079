# GRPO with a KL term to the SFT model. First: sofake merge runs/smolvlm-256m-long/sft
model_name_or_path: runs/smolvlm-256m-long/sft-merged
dataset_name: runs/smolvlm-256m-long/view
output_dir: runs/smolvlm-256m-long/grpo

dtype: float32
bf16: false
activation_checkpointing: false
model_init_kwargs: {use_kernels: false}  # on a GPU, true downloads kernels from the Hub and runs them
use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0.0
lora_target_modules: ['.*text_model\..*\.(q|k|v|o|gate|up|down)_proj']

reward_funcs:
  - sofake.training.rewards.format_reward
  - sofake.training.rewards.class_reward
  - sofake.training.rewards.box_format_reward
  - sofake.training.rewards.box_iou_reward
  - sofake.training.rewards.box_l1_reward
  - sofake.training.rewards.agreement_reward
  - sofake.training.rewards.quality_reward
reward_weights: [1.0, 2.0, 0.5, 1.0, 0.5, 0.5, 2.0]

loss_type: grpo
beta: 0.04
num_generations: 8
per_device_train_batch_size: 8
max_completion_length: 84
temperature: 0.9
max_steps: 150
learning_rate: 5.0e-4  # it earned more than 2.0e-4 on validation rows

logging_steps: 1
save_steps: 5
save_total_limit: 2
report_to: none
seed: 0
log_completions: true
num_completions_to_print: 0  # they go to output_dir/completions; with this many rewards, TRL's table is unreadable
