# Two checkout pages, converting at 5% and 6% (synthetic). Look as often as you like: the risk that
# `decided` names a wrong winner stays under 5%.
sources:
  old_page: {type: scores, ability: 0.05, days: 30, questions: 1000, seed: 1}
  new_page: {type: scores, ability: 0.06, days: 30, questions: 1000, seed: 2}
model:
  type: beta_binomial
  value: correct
  trials: total
  time: day
compare:
  arms: source
  control: old_page
  split: equal
alerts:
  - name: test decided
    when: decided
sinks:
  - type: console
    columns: [n, mean, prob_best, lift, lift_lower, lift_upper, expected_loss, winner]
  - type: file
    path: out/ab_test.csv
