# Five days of quiz scores take a flat prior to Beta(44, 8).
sources:
  scores:
    type: file
    path: daily_scores.csv
model:
  type: beta_binomial
  prior: {alpha: 1, beta: 1}
  value: correct
  trials: total
  time: day
sinks:
  - type: console
  - type: file
    path: out/daily_scores.csv
    columns: [step, n, mean, variance, lower, upper, alpha, beta]
  - type: plot
    path: out/daily_scores.png
