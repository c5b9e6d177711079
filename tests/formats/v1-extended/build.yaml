format_version: 1
config: set
sources:
- kind: folder
  path: photos
  license: CC0 1.0
splits:
  train: 0.5
  test: 0.5
encoding:
  sizes:
  - - 48
    - 48
editors:
- copy-move
- patch-fill
generators:
- name: poster
  backend: own_code:posterize
