# Two interviewers ask 100 people each. The truth is 5, and one records every answer 1 too low.
sources:
  unbiased: {type: survey, mean: 5, noise: 0.1, size: 100, seed: 0}
  biased: {type: survey, mean: 5, noise: 0.1, size: 100, seed: 0, skip: 100, bias: -1}
model:
  type: normal_gamma
  # The textbook prior. It sits far from these answers and inflates their noise variance
  # 27-fold, so leave it out for data of your own.
  prior: {mu: 0, kappa: 1, alpha: 1, beta: 1}
  value: answer
sinks:
  - type: console
    columns: [n, mean, variance, noise_variance, lower, upper]
  - type: file
    path: out/two_surveys.csv
    columns: [step, n, mean, variance, noise_variance, lower, upper]
  - type: plot
    path: out/two_surveys.png
