# Gallup's daily approval ratings, as bundled with River. Opinion moves, so old days fade.
# The ratings are rolling averages, and the interval takes them as independent: read it as the
# least uncertainty about the recent level.
sources:
  gallup:
    type: river
    dataset: TrumpApproval
model:
  type: normal_gamma
  value: gallup
  time: date
  half_life: 14d
sinks:
  - type: console
  - type: file
    path: out/approval_polls.csv
  - type: plot
    path: out/approval_polls.png
