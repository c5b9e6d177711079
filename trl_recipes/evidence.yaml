# The evidence head: `sofake train trl_recipes/evidence.yaml`. docs/training.md describes each key.
format_version: 1
task: evidence
data: {dataset: sofake, config: set, split: train}  # or a list of datasets, folders and manifests
output: sofake-evidence

backbone: google/siglip2-base-patch16-224
image_size: 224
layers: [4, 6, 8, 10]
components: 64

level: true
restyle: 0.3
augment: 0.05
pairs: {share: 1, editors: [retouch, retouch, splice]}
subject_prior: true

hold_out: collections
folds: 4
false_alarm_rate: 0.05
edit_prior: 0.6

ridge: 0.0002
width: 32
epochs: 4
batch_size: 48
learning_rate: 0.003
dropout: 0.2
seed: 0
