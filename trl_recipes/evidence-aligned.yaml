# The evidence head for a GPU. The backbone is first tuned with LoRA to tell photographs from their own reconstructions
# through a VAE, whole and in regions. It has run on tiny models only: docs/training-the-head.md says what is known.
format_version: 1
task: evidence
data: {dataset: sofake, config: set, split: train}
output: sofake-evidence

backbone: google/siglip2-large-patch16-384
image_size: 384
layers: [8, 12, 16, 20]
components: 48
tuning:
  data: photos  # any dataset with real rows, such as photos/real/*.jpg. Keep them out of `data`, which sets thresholds
  pairs: &aligned
    autoencoder: stabilityai/sd-vae-ft-mse
    editors: [redraw, redraw-region]
  rank: 8
  steps: 5000
  batch_size: 8
  learning_rate: 0.0001

level: true
restyle: 0.3
augment: 0.05
pairs: *aligned
subject_prior: false

hold_out: collections
folds: 4
false_alarm_rate: 0.05
edit_prior: 0.6

ridge: 0.0002
width: 64
epochs: 4
batch_size: 128
learning_rate: 0.003
dropout: 0.2
seed: 0
