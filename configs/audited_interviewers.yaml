# Two interviewers ask about a true mean of 5. One reaches few people, and records them truly.
# The other reaches thousands, and every answer comes out 0.5 too high.
# The audit flags the second, says what its answers are worth, and fuses the two.
sources:
  careful: {type: survey, mean: 5, noise: 1, size: 250, lost: 0.2, seed: 1}
  hasty: {type: survey, mean: 5, noise: 1, size: 10000, bias: 0.5, seed: 2}
model:
  type: normal_gamma
  value: answer
audit: {anchor: careful}
sinks:
  - type: console
  - type: file
    path: out/audited_interviewers.csv
  - type: plot
    path: out/audited_interviewers.png
