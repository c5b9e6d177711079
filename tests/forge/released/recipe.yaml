# Release 0.1.0 built sofake/ from this, with each photograph's time of change set to 0.
sources: [{kind: folder, path: photos}]
splits: {train: 0.5, validation: 0.5}
encoding: {sizes: [[64, 64]], quality: 60}
editors: [{name: removal, fit_steps: 20, batch_size: 4}]
