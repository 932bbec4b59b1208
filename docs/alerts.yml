# Prometheus alert rules for saferetry. docs/observability.md says how to export the metrics.
groups:
  - name: saferetry
    rules:
      # A counter first appears with the value 1, which increase() alone would miss.
      - alert: SaferetryWriteInDoubt
        expr: |
          sum by (job, saferetry_downstream) (
            increase(saferetry_calls_total{saferetry_outcome="unknown"}[15m]) > 0
            or
            (saferetry_calls_total{saferetry_outcome="unknown"} unless saferetry_calls_total{saferetry_outcome="unknown"} offset 15m)
          )
        labels: {severity: page}
        annotations:
          summary: A write may have been applied. Find its key in the log or on the status page, and look it up.

      - alert: SaferetryCallsFailing
        expr: |
          sum by (job, saferetry_downstream) (rate(saferetry_calls_total{saferetry_outcome=~"transient|unknown"}[5m]))
          / sum by (job, saferetry_downstream) (rate(saferetry_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: More than 5% of calls fail after their retries.

      - alert: SaferetryBreakerOpen
        expr: max by (job, saferetry_downstream, server_address) (saferetry_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Attempts to this host are refused without being sent.

      - alert: SaferetryRetryBudgetSpent
        expr: min by (job, saferetry_downstream, server_address) (saferetry_retry_budget_tokens) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Failures are no longer retried.

      - alert: SaferetryEndpointDown
        expr: max by (job, saferetry_downstream, server_address) (max_over_time(saferetry_endpoint_down[2m])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The other endpoints are carrying this one's share.
