# The most accurate evidence head: `evidence.yaml` on a larger backbone. docs/training-the-head.md describes each key.
format_version: 1
task: evidence
data: {dataset: sofake, config: set, split: train}  # or a list of datasets, folders and manifests
output: sofake-evidence

backbone: google/siglip2-large-patch16-256
image_size: 256
layers: [6, 10, 14, 18]
components: 80

level: true
restyle: 0.3
augment: 0.05
pairs: {share: 0.6, editors: [splice]}
subject_prior: true

hold_out: collections
folds: 4
false_alarm_rate: 0.02
edit_prior: 0.3

ridge: 0.0001
zero_shot: 0.4
smoothing: 0.75
width: 32
epochs: 8
batch_size: 48
learning_rate: 0.003
dropout: 0.4
seed: 0
