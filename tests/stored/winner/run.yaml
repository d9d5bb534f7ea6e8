sources: {data: {type: file, path: in.csv}}
model: {type: beta_binomial, value: x, trials: 1000, by: arm}
compare: true
alerts: [{when: decided}, {above: 0.06}]
checkpoint: state
sinks: [{type: file, path: out.csv}]
