format_version: 1
task: evidence
data:
- images.csv
- dataset: sofake
  config: set
  split: train
  weight: 0.2
output: sofake-evidence
backbone: siglip
image_size: 84
layers:
- 1
- 2
components: 8
level: true
restyle: 0.3
augment: 0.05
pairs:
  share: 0.6
  editors:
  - splice
subject_prior: true
hold_out: collections
folds: 3
false_alarm_rate: 0.1
edit_prior: 0.3
ridge: 0.01
zero_shot: 0.4
smoothing: 0.75
width: 8
epochs: 12
batch_size: 16
learning_rate: 0.02
dropout: 0.1
seed: 0
