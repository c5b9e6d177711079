# The evidence head: `sofake train trl_recipes/evidence.yaml`. docs/training.md describes each key.
format_version: 1
task: evidence
data: {dataset: sofake, config: set, split: train}
output: sofake-evidence
backbone: facebook/dinov2-small
image_size: 336
augment: 0.25
width: 48
folds: 3
epochs: 8
learning_rate: 0.003
seed: 0
