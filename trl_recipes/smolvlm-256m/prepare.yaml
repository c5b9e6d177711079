# Evidence-guided R1, sized for a CPU: what `sofake run` trains. It needs the head of ../evidence.yaml.
format_version: 1
model: HuggingFaceTB/SmolVLM-256M-Instruct
output: runs/smolvlm-256m
data: {dataset: sofake, config: set, split: train}
image_size: 256
evidence: sofake-evidence
mask_from: heat_map
balance: true
limit: 130
max_tokens: 96
