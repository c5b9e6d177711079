format_version: 1
sources:
- source: sofake-evidence
- source: own_code:blueness
calibration:
  weights:
    sofake-evidence: 2.078945070247217
    own_code:blueness: 0.6511172739727676
  bias: 0.14961587556240408
  threshold: 0.07095518963216538
  false_alarm_rate: 0.1
  revisions:
    sofake-evidence: 99bc7202be5faf0959b4
    own_code:blueness: 5e349fb1d2e7346e7d0d
  images: 72
  dataset: labelled, test
