version: 1
downstreams:
  # It honours idempotency keys, as Stripe does.
  payments:
    preset: stripe
    routes:
      - host: pay.example.com
    rate: {perSecond: 25, burst: 5}

  # Its search shares that rate limit, but must not open the breaker for refunds.
  payments-search:
    preset: stripe
    routes:
      - {host: pay.example.com, method: GET, pathPrefix: /v1/charges/search}
    limitsOf: payments
    retry: {maxAttempts: 1}
    breaker: {failures: 2, failingFor: 1ns, openFor: 30s}

  # It ignores keys, so a message that may have left is not sent again.
  mail:
    routes:
      - host: mail.example.com
    timeout: {attempt: 2s}

  # GraphQL: each query is a POST, which the caller declares a read.
  catalog:
    routes:
      - host: catalog.example.com
    retry:
      backoff: {base: 20ms, max: 1s}
