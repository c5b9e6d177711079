# Evidence-guided R1, in a few minutes on a CPU: what `sofake run` trains. It needs an evidence head.
# It shows that every step works. For a model to use, train smolvlm-256m-long.
format_version: 1
model: HuggingFaceTB/SmolVLM-256M-Instruct
output: runs/smolvlm-256m
data: {dataset: sofake, config: set, split: train}
image_size: 512  # at 384, SmolVLM makes things up
evidence: sofake-evidence
mask_from: heat_map
follow_head: true
describer: base
balance: true
limit: 27
max_tokens: 84
