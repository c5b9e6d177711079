# A policy that sees pixels only, as the paper's does, sized for a CPU.
format_version: 1
model: HuggingFaceTB/SmolVLM-256M-Instruct
output: runs/smolvlm-256m-pixels
data: {dataset: sofake, config: set, split: train}
image_size: 512  # at 384, SmolVLM makes things up
describer: base
balance: true
limit: 130
max_tokens: 84
