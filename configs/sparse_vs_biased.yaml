# One interviewer loses most answers and records the rest truly: wide, and covers the truth.
# The other collects thousands, but many people misread the question: narrow, and misses it.
sources:
  sparse: {type: survey, mean: 5, noise: 1, size: 100, lost: 0.85, seed: 10}
  large: {type: survey, mean: 5, noise: 1, size: 2000, misunderstood: 0.4, misunderstood_shift: -2, seed: 2}
model:
  type: normal_gamma
  value: answer
sinks:
  - type: console
  - type: file
    path: out/sparse_vs_biased.csv
  - type: plot
    path: out/sparse_vs_biased.png
