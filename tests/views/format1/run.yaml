# Format 1's release ran this, and so wrote state/ and events.csv. Never make them again.
sources:
  data: {type: file, path: in.csv}
model: {type: normal_gamma, value: x, by: [key]}
changes: {restart: true}
alerts: [{name: high, above: 5}, {when: changed}]
sinks:
  - {type: report, path: report.html}
  - {type: file, path: events.csv, rows: alerts, columns: [step, changed, alert]}
checkpoint: state
