# A head for forgeries of the same kinds as its training rows: DINOv2 with every channel kept, and pixel residuals at
# each image's own size. It outlines such edits finely, does not carry over to others, and stores 2 MB a row.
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
