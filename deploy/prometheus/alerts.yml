# Counters are summed over replicas. Gauges of shared state are the same on each, and take max.
groups:
  - name: demur-answers
    rules:
      - alert: DemurOverBudget
        expr: |
          max by (route) (demur_confident_failure_rate_low{domain="all"})
            > min by (route) (demur_max_failure_rate)
          and on (route) demur_route_info{mode="enforce"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.route }} answers at least {{ $value | humanizePercentage }} of requests wrongly, which is over its budget."
          description: >-
            {{ with printf "max(demur_error_rate{route=%q, domain='all'})" $labels.route | query }}Its error rate is
            {{ . | first | value | humanizePercentage }} of the answers delivered.{{ end }}
          runbook: docs/runbook.md#demuroverbudget

      - alert: DemurDomainOverBudget
        expr: |
          max by (route, domain) (demur_confident_failure_rate_low)
            > min by (route, domain) (demur_domain_max_failure_rate)
          and on (route) demur_route_info{mode="enforce"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.route }} answers at least {{ $value | humanizePercentage }} of {{ $labels.domain }} requests wrongly, which is over that domain's budget."
          description: >-
            {{ with printf "max(demur_error_rate{route=%q, domain=%q})" $labels.route $labels.domain | query }}Its error rate is
            {{ . | first | value | humanizePercentage }} of the answers delivered.{{ end }}
          runbook: docs/runbook.md#demurdomainoverbudget

      - alert: DemurToolOverBudget
        expr: |
          max by (route, tool) (demur_tool_failure_rate_low)
            > min by (route, tool) (demur_tool_max_failure_rate)
          and on (route) demur_route_info{mode="enforce"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.route }} delivers a wrong call on at least {{ $value | humanizePercentage }} of requests that call {{ $labels.tool }}, which is over that tool's budget."
          description: >-
            {{ with printf "max(demur_tool_error_rate{route=%q, tool=%q})" $labels.route $labels.tool | query }}Its error rate is
            {{ . | first | value | humanizePercentage }} of the answers delivered.{{ end }}
          runbook: docs/runbook.md#demurtooloverbudget

      - alert: DemurErrorRateOverBudget
        expr: |
          max by (route) (demur_error_rate_low{domain="all"})
            > min by (route) (demur_max_error_rate)
          and on (route) demur_route_info{mode="enforce"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "At least {{ $value | humanizePercentage }} of the answers that {{ $labels.route }} delivers are wrong, which is over its budget."
          runbook: docs/runbook.md#demurerrorrateoverbudget

      - alert: DemurRunsOverBudget
        expr: |
          max by (route) (demur_run_failure_rate_low)
            > min by (route) (demur_max_run_failure_rate)
          and on (route) demur_route_info{mode="enforce"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "At least {{ $value | humanizePercentage }} of runs on {{ $labels.route }} fail with no step withheld, which is over its budget."
          runbook: docs/runbook.md#demurrunsoverbudget

      - alert: DemurPredictedOverBudget
        # The first arm is for the CFR, and the second for the error rate.
        expr: |
          sum by (route) (increase(demur_expected_failures_total{mode="enforce"}[1h]))
            / (sum by (route) (increase(demur_gated_requests_total{mode="enforce"}[1h])) >= 100)
            > min by (route) (demur_max_failure_rate)
          or
          sum by (route) (increase(demur_expected_failures_total{mode="enforce"}[1h]))
            / (sum by (route) (increase(demur_gated_requests_total{mode="enforce", delivered="true"}[1h])) >= 100)
            > min by (route) (demur_max_error_rate)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The profile of {{ $labels.route }} predicts {{ $value | humanizePercentage }} wrong, which is over the budget."
          description: >-
            {{ with printf "sum(increase(demur_expected_failures_total{route=%q, mode='enforce'}[1h]))
            / sum(increase(demur_gated_requests_total{route=%q, mode='enforce', delivered='true'}[1h]))"
            $labels.route $labels.route | query }}Its predicted error rate is
            {{ . | first | value | humanizePercentage }} of the answers delivered.{{ end }}
          runbook: docs/runbook.md#demurpredictedoverbudget

      - alert: DemurFailureRateUnknown
        expr: |
          sum by (route) (increase(demur_gated_requests_total{mode="enforce", delivered="true"}[1d])) >= 100
          and on (route) demur_route_info{mode="enforce"}
          and on (route) (
            (demur_max_failure_rate or demur_max_error_rate or demur_domain_max_failure_rate or demur_tool_max_failure_rate)
              unless on (route) demur_confident_failure_rate{domain="all"}
            or
            demur_max_run_failure_rate unless on (route) demur_run_failure_rate
          )
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} delivers answers, and no label says whether it is within its budget."
          runbook: docs/runbook.md#demurfailurerateunknown

      - alert: DemurCoverageDropped
        # The second arm is for a route that has never answered, and so has no past to fall from.
        expr: |
          sum by (route) (increase(demur_gated_requests_total{mode="enforce", delivered="true"}[30m]))
            / (sum by (route) (increase(demur_gated_requests_total{mode="enforce"}[30m])) >= 50)
            < 0.7
            * sum by (route) (increase(demur_gated_requests_total{mode="enforce", delivered="true"}[1d] offset 30m))
            / sum by (route) (increase(demur_gated_requests_total{mode="enforce"}[1d] offset 30m))
          or
          sum by (route) (increase(demur_gated_requests_total{mode="enforce", delivered="true"}[30m]))
            / (sum by (route) (increase(demur_gated_requests_total{mode="enforce"}[30m])) >= 50)
            == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} answers only {{ $value | humanizePercentage }} of requests."
          runbook: docs/runbook.md#demurcoveragedropped

      - alert: DemurModelDistrusted
        expr: max by (route, model, domain) (demur_model_distrusted) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} no longer trusts {{ $labels.model }} (domain: {{ $labels.domain }})."
          runbook: docs/runbook.md#demurmodeldistrusted

      - alert: DemurModelVersionChanged
        expr: |
          max by (route, model) (demur_model_version_changes)
            > max by (route, model) (demur_model_version_changes offset 1h)
        labels: {severity: info}
        annotations:
          summary: "The upstream of {{ $labels.model }}, on {{ $labels.route }}, reports another version."
          runbook: docs/runbook.md#demurmodelversionchanged

  - name: demur-queues
    rules:
      - alert: DemurReviewsWaiting
        expr: max by (route) (demur_review_oldest_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A review on {{ $labels.route }} has waited {{ $value | humanizeDuration }}."
          runbook: docs/runbook.md#demurreviewswaiting

      - alert: DemurReviewsRefused
        expr: sum by (route, outcome) (increase(demur_reviews_total{outcome=~"queue_full|store_unavailable"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Escalations on {{ $labels.route }} open no review: {{ $labels.outcome }}."
          runbook: docs/runbook.md#demurreviewsrefused

      - alert: DemurWebhookFailing
        expr: |
          sum(increase(demur_webhook_deliveries_total{outcome="failed"}[30m])) > 0
          unless sum(increase(demur_webhook_deliveries_total{outcome="delivered"}[30m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The review webhook fails, so reviewers are not being told.
          runbook: docs/runbook.md#demurwebhookfailing

      - alert: DemurAuditsLost
        expr: sum by (route, outcome) (increase(demur_audits_total{outcome=~"queue_full|content_lost|lost"}[30m])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Audits on {{ $labels.route }} do not reach the queue: {{ $labels.outcome }}."
          runbook: docs/runbook.md#demurauditslost

  - name: demur-service
    rules:
      - alert: DemurDown
        expr: max by (job) (up{job="demur"}) == 0 or absent(up{job="demur"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Demur answers a scrape.
          runbook: docs/runbook.md#demurdown

      - alert: DemurReplicaDown
        expr: up{job="demur"} == 0 and on (job) up{job="demur"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook: docs/runbook.md#demurreplicadown

      - alert: DemurUpstreamFaults
        # A rejected request is the caller's fault, and says nothing of the model's health.
        expr: |
          sum by (route, model) (increase(demur_upstream_calls_total{outcome!~"ok|rejected"}[10m]))
            / (sum by (route, model) (increase(demur_upstream_calls_total[10m])) >= 20)
            > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.route }} to {{ $labels.model }} fail."
          runbook: docs/runbook.md#demurupstreamfaults

      - alert: DemurModelMisconfigured
        # One call is enough, since every other will fail in the same way.
        expr: |
          sum by (route, model, outcome) (increase(demur_upstream_calls_total{outcome=~"unauthorized|model_not_found"}[10m])) > 0
          or
          sum by (route, model, outcome) (increase(demur_signal_calls_total{outcome=~"unauthorized|model_not_found"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.route }} cannot use {{ $labels.model }}: {{ $labels.outcome }}."
          runbook: docs/runbook.md#demurmodelmisconfigured

      - alert: DemurSignalRefused
        expr: |
          sum by (route, model, signal) (increase(demur_signals_refused_total[30m]))
            / on (route, model) group_left ()
            (sum by (route, model) (increase(demur_upstream_calls_total{outcome="ok"}[30m])) >= 20)
            > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} gives {{ $labels.route }} no {{ $labels.signal }} on {{ $value | humanizePercentage }} of its answers."
          runbook: docs/runbook.md#demursignalrefused

      - alert: DemurStoreUnhealthy
        expr: demur_store_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to the store."
          runbook: docs/runbook.md#demurstoreunhealthy

      - alert: DemurDecisionsDropped
        expr: increase(demur_store_dropped_decisions_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has made decisions that were never stored."
          runbook: docs/runbook.md#demurdecisionsdropped

      - alert: DemurRedisEvicting
        expr: demur_redis_evicting == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The Redis of {{ $labels.instance }} will delete labels and reviews once it is full."
          runbook: docs/runbook.md#demurredisevicting

      - alert: DemurReloadFailed
        expr: increase(demur_reloads_total{outcome!="ok"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} kept its old configuration or profile: {{ $labels.outcome }}."
          runbook: docs/runbook.md#demurreloadfailed

      - alert: DemurProfilesDiffer
        expr: count by (route) (count by (route, revision) (demur_profile_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve {{ $labels.route }} from {{ $value }} different profiles."
          runbook: docs/runbook.md#demurprofilesdiffer

      - alert: DemurOverloaded
        expr: increase(demur_requests_turned_away_total{cause=~"in_flight|memory"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns requests away, at its limit on {{ $labels.cause }}."
          runbook: docs/runbook.md#demuroverloaded

      - alert: DemurSlow
        expr: histogram_quantile(0.99, sum by (le, route) (rate(demur_added_latency_seconds_bucket[10m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Demur adds {{ $value | humanizeDuration }} or more to 1% of requests on {{ $labels.route }}."
          runbook: docs/runbook.md#demurslow
