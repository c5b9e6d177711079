# The test set of `sofake run`: other photographs, an autoencoder of another design, and an editor that `set` lacks.
format_version: 1
config: ood
seed: 0
splits: {test: 1}
sources:
  - {kind: folder, path: photos}
rows: {real: 1, full_synthetic: 1, tampered: 1}
encoding: {sizes: [[384, 384]]}
describer: {model: HuggingFaceTB/SmolVLM-256M-Instruct, image_size: 512, mode: caption, when: needed}
masker: {kind: detr_sam2, limit: 12}
generators:
  - {name: toy-autoencoder-kl, backend: autoencoder, fit: kl}
editors:
  - {name: copy-move}
