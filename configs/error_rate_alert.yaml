# Requests and errors a minute for two services (synthetic). From 10:00 to 10:39, checkout's error
# rate is 4% instead of 1%. To watch a real log, add `follow: true` to the source and
# `checkpoint: state` at the top level.
sources:
  requests:
    type: file
    path: error_rate_alert.csv
model:
  type: beta_binomial
  value: errors
  trials: requests
  by: [service]
  time: minute
changes:
  restart: true # or the quiet hour before would hide the incident
alerts:
  - name: error rate above 2%
    above: 0.02
    probability: 0.99
sinks:
  - type: console
    columns: [n, mean, lower, upper, change_step]
  - type: file
    path: out/error_rate_alerts.jsonl
    rows: alerts
  # - type: webhook
  #   url: ${ALERT_WEBHOOK_URL}
