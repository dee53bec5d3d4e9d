listen: 0.0.0.0:8080
upstream: ${UPSTREAM_URL}

auth:
  issuer: ${ISSUER_URL}
  audience: ${AUDIENCE}
  # The OAuth client ids of your own apps. Their calls are the person's; every other client is an agent.
  firstParty: []

counters: redis://:${VALKEY_PASSWORD}@valkey:6379
settings: postgres://grantquota:${POSTGRES_PASSWORD}@postgres:5432/grantquota

policy:
  user:
    - { limit: 100, per: 1m }
