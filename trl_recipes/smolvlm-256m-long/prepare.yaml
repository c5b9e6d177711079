# Evidence-guided R1, trained for long enough on a CPU to measure. It needs the head of ../evidence.yaml.
format_version: 1
model: HuggingFaceTB/SmolVLM-256M-Instruct
output: runs/smolvlm-256m-long
data: {dataset: sofake, config: set, split: train}
image_size: 512  # at 384, SmolVLM makes things up
evidence: sofake-evidence
mask_from: heat_map
follow_head: true
describer: base
balance: true
limit: 180
max_tokens: 84
