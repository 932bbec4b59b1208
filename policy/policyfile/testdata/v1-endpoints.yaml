version: 1
downstreams:
  payments:
    keyed: true
    routes:
      - host: pay.example.com
  rates:
    routes:
      - host: rates.example.com
    fallback:
      status: 203
      contentType: application/json
      body: |
        {"rates": []}
endpoints:
  pay.example.com:
    - {host: eu1.pay.example.com, keyStore: eu}
    - host: us1.pay.example.com:8443
      keyStore: 1
      standby: true
  rates.example.com:8080:
    - {host: "[2001:db8::7]:8080", keepHost: true}
