# A version 1 file that sets every field. Every later release must read it the same way.
version: 1
downstreams:
  payments:
    preset: stripe
    routes:
      - host: api.stripe.com
    rate: {perSecond: 2.5, burst: 5}

  payments-search:
    preset: stripe
    routes:
      - {host: api.stripe.com, method: GET, pathPrefix: /v1/charges/search}
      - {host: api.stripe.com, method: GET, pathPrefix: /v1/customers/search}
    limitsOf: payments
    retry:
      backoff: {fixed: 0s}

  ledger:
    routes:
      - host: ledger.example.com:8443
    keyed: true
    key:
      disabled: false
      header: X-Request-Key
      maxLength: 64
      quoted: true
      methods: [POST, DELETE]
      successOnly: true
    answers:
      refusals: [503]
      throttles: [403]
      final: [402]
      doubtful: [424]
      inProgress: [409, 423]
      replayHeader: X-Replayed
      ignoreReplays: false
      retryHeader: X-Should-Retry
      defaultRetryAfter: 2s
    retry:
      maxAttempts: 6
      backoff: {base: 50ms, max: 5s}
      maxRetryAfter: 1m30s
      budget: {disabled: false, tokens: 50, perSuccess: 0.1, perSecond: 0.5}
    timeout: {total: 20s, attempt: 2.5s, bodyIdle: forever}
    rate: {perSecond: 1000, burst: 10, followServer: true}
    breaker:
      disabled: false
      failures: 10
      slowFailures: 4
      failingFor: 3s
      openFor: 15s
      ratio: 0.25
      minAttempts: 40
      window: 1m
    bulkhead: {maxInFlight: 32, maxQueue: 64}
    hedge: {after: 150ms}

  reports:
    routes: []
