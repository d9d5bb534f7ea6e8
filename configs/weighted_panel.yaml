# A large web panel in which the young and the cities are far too many. In the population, 40% would
# say yes, and 54% of the panel do. Weighting each cell by the census removes that bias, as far as
# age and area explain it. One cell has no answers, and borrows from the rest.
sources:
  panel: {type: file, path: weighted_panel.csv}
model: {type: beta_binomial, value: agree, trials: asked, by: [age, area]}
learn_prior: true
poststratify: {population: weighted_panel_census.csv, count: people}
sinks:
  - type: console
    rows: final
    columns: [n, mean, lower, upper, unanswered]
  - {type: file, path: out/weighted_panel.csv, rows: final}
