# Prometheus alert rules for grantquota. List this file under rule_files, and fit the thresholds to your traffic.
groups:
  - name: grantquota
    rules:
      - alert: GrantquotaRedisAway
        expr: grantquota_fallback_active > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is deciding calls without its counter store."

      - alert: GrantquotaRedisFlapping
        expr: increase(grantquota_fallbacks_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its counter store. Check its latency against counters.timeout."

      - alert: GrantquotaSettingsDown
        expr: grantquota_settings_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its settings, so nobody can pause an agent."

      - alert: GrantquotaConfigRejected
        expr: grantquota_config_current == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs on an older config than its file. The log says why."

      - alert: GrantquotaUpstreamFailing
        expr: sum by (job) (rate(grantquota_upstream_failures_total[5m])) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The upstream fails or times out.

      # A refused agent is the limiter at work. Refused people are worth a look.
      - alert: GrantquotaPeopleRefused
        expr: |
          sum by (job) (rate(grantquota_decisions_total{caller="person",outcome="refused"}[10m]))
            / sum by (job) (rate(grantquota_decisions_total{caller="person"}[10m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 5% of people's own calls are refused.

      - alert: GrantquotaServiceFull
        expr: sum by (job, limit) (rate(grantquota_decisions_total{scope="service",reason="exhausted"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The service's limit {{ $labels.limit }} is refusing calls."

      - alert: GrantquotaManyLoops
        expr: sum by (job) (increase(grantquota_loops_total[15m])) > 20
        labels: { severity: warning }
        annotations:
          summary: Many agents are stuck in loops. An operator may have shipped a fault.
