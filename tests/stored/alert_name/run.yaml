sources: {data: {type: file, path: in.csv}}
model: {type: normal_gamma, value: x, by: key}
alerts: [{name: "high ${TOKEN}", when: mean, above: 1}]
sinks:
  - {type: file, path: alerts.jsonl, rows: alerts}
  - {type: report, path: report.html}
checkpoint: state
