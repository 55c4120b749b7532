# docs/monitoring.md says what to do about each. Test with: promtool test rules alerts.test.yml
#
# A job is one guard. Its replicas' counters are added up. Of the gauges of queues and runs the highest
# is taken, since every replica reports the same shared ones.
groups:
  - name: hermes-guard
    rules:
      - alert: HermesGuardDown
        expr: up{job="hermes-guard"} == 0 or absent(up{job="hermes-guard"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The guard cannot be scraped.

      - alert: HermesDown
        expr: hermes_guard_hermes_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Hermes does not answer the guard's health probe.

      - alert: HermesApiDown
        expr: hermes_guard_hermes_api_up == 0 unless hermes_guard_hermes_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Hermes's API server does not answer, though its webhook port does.

      - alert: HermesGuardStoreErrors
        expr: increase(hermes_guard_store_errors_total[5m]) > 0 or hermes_guard_store_up == 0
        labels:
          severity: critical
        annotations:
          summary: The store is failing, so authentic requests get 503.

      - alert: HermesGuardStoreLost
        expr: time() - (hermes_guard_store_lost_timestamp_seconds > 0) < 86400
        labels:
          severity: critical
        annotations:
          summary: The store has lost its records. Waiting events may be gone, and old requests can run again.

      - alert: HermesGuardAuthFailureBurst
        expr: sum by (job, route) (increase(hermes_guard_auth_failures_total[5m])) > 50
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} refused more than 50 signatures or keys in 5 minutes."

      # Left out is what says nothing of the sender: a crawler's GET, a barred address, a replay.
      # A script has a rule of its own.
      # run_limited counts, since no other rule sees a direct route that is starved at a cap.
      - alert: HermesGuardRouteFailing
        expr: |
          sum by (job, route) (increase(hermes_guard_requests_total{
            route!="_unknown",
            outcome!~"accepted|coalesced|delivered|queued|duplicate|ignored|script_dropped|handshake|method_not_allowed|forbidden|replay"
          }[30m])) >= 3
          unless
          sum by (job, route) (increase(hermes_guard_requests_total{
            outcome=~"accepted|coalesced|delivered|queued|duplicate|ignored|handshake"
          }[30m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} has had failures and no success for 30 minutes."

      - alert: HermesGuardRefusedByHermes
        expr: |
          sum by (job, route) (increase(hermes_guard_requests_total{outcome="hermes_refused"}[10m])) > 0
          or
          sum by (job, route) (increase(hermes_guard_queue_attempts_total{outcome="hermes_refused"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Hermes and the guard disagree about {{ $labels.route }}: its secret, name or size limit."

      # Hermes answers alike for a script that chose to drop an event and for one that crashed.
      - alert: HermesGuardScriptDropsAll
        expr: |
          sum by (job, route) (
            increase(hermes_guard_requests_total{outcome="script_dropped"}[30m]) > 0
            or increase(hermes_guard_queue_attempts_total{outcome="script_dropped"}[30m]) > 0
          ) >= 3
          unless on (job, route) (
            increase(hermes_guard_requests_total{outcome=~"accepted|coalesced|delivered"}[30m]) > 0
            or increase(hermes_guard_queue_attempts_total{outcome=~"accepted|coalesced|delivered"}[30m]) > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The script of {{ $labels.route }} has dropped every event for 30 minutes, and may be crashing."

      - alert: HermesGuardApiRefusedByHermes
        expr: sum by (job, client) (increase(hermes_guard_api_requests_total{outcome="hermes_refused"}[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "Hermes does not take the key under which {{ $labels.client }}'s calls go."

      # Not against all calls: a client that polls has successes however many of its runs fail.
      - alert: HermesGuardApiCallsFailing
        expr: |
          sum by (job, client) (increase(hermes_guard_api_requests_total{
            outcome=~"run_failed|hermes_failed|hermes_timeout|hermes_unavailable"
          }[15m])) >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.client }} has had 3 or more failed calls in 15 minutes."

      - alert: HermesGuardApiClientLimited
        expr: |
          sum by (job, client) (increase(hermes_guard_api_requests_total{
            outcome=~"rate_limited|hermes_rate_limited"
          }[15m])) >= 5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.client }} has been told 429 five or more times in 15 minutes."

      - alert: HermesGuardReplays
        expr: sum by (job, route, outcome) (increase(hermes_guard_requests_total{outcome=~"replay|id_conflict"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} refused an authentic request as {{ $labels.outcome }}."

      - alert: HermesGuardQueueOld
        expr: max by (job, route) (hermes_guard_queue_oldest_age_seconds) > 15 * 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "An event has waited on {{ $labels.route }} for more than 15 minutes."

      - alert: HermesGuardQueueBlocked
        expr: max by (job, route) (hermes_guard_queue_blocked) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The queue of {{ $labels.route }} is not getting through to Hermes."

      - alert: HermesGuardQueueFull
        expr: sum by (job, route) (increase(hermes_guard_requests_total{outcome="queue_full"}[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "The queue of {{ $labels.route }} is full and turns events away."

      - alert: HermesGuardEventsParked
        expr: max by (job, route) (hermes_guard_queue_parked) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} has parked events, which wait for an operator."

      - alert: HermesGuardProviderDown
        expr: max by (job) (hermes_guard_provider_down) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The model's provider is failing, so the queues are held.

      - alert: HermesGuardRunsUnhandled
        expr: sum by (job, route) (increase(hermes_guard_runs_unhandled_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A run on {{ $labels.route }} failed or missed its target, and is neither retried nor parked."

      - alert: HermesGuardBudgetSpent
        expr: max by (job, route, budget) (hermes_guard_run_budget_used_ratio) >= 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.route }} has spent its budget of {{ $labels.budget }}."

      - alert: HermesGuardRunLimitsUnenforced
        expr: max by (job) (hermes_guard_run_limits_unenforced) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A setting for runs has no effect, for want of the plugin or of prices.

      # Quiet for a guard that never had the plugin. The past is the job's, since a new pod is a new instance.
      - alert: HermesGuardRunsUntracked
        expr: |
          (
            hermes_guard_runs_tracked == 0
            and hermes_guard_hermes_up == 1
            and on (job) max_over_time(hermes_guard_runs_tracked[1d]) == 1
          )
          or
          sum by (job, route) (increase(hermes_guard_runs_total{state="untracked"}[1h])) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The plugin is gone or has missed a run, so a run can fail unseen.

      # A callback is tried about every 5 minutes at the slowest, so 10 always hold a failure.
      - alert: HermesGuardCallbacksFailing
        expr: |
          (
            sum by (job, route) (increase(hermes_guard_callbacks_total{outcome="failed"}[10m])) > 0
            unless
            sum by (job, route) (increase(hermes_guard_callbacks_total{outcome="sent"}[5m])) > 0
          )
          or
          sum by (job, route) (increase(hermes_guard_callbacks_total{outcome="given_up"}[1h])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Callbacks of {{ $labels.route }} are not reaching their receiver."

      - alert: HermesGuardReloadFailed
        expr: hermes_guard_config_reload_success == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The configuration on disk is not the one in force.

      - alert: HermesGuardHomeUnusable
        expr: hermes_guard_hermes_home_errors + hermes_guard_hermes_secrets_missing > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A file or secret in Hermes's home cannot be used.

      # Under 14 days, and under a quarter of its life: a short-lived certificate never has 14 days.
      - alert: HermesGuardCertificateExpiring
        expr: |
          hermes_guard_certificate_expiry_timestamp_seconds - time() < 14 * 86400
          unless
          hermes_guard_certificate_expiry_timestamp_seconds - time()
            >= (hermes_guard_certificate_expiry_timestamp_seconds - hermes_guard_certificate_start_timestamp_seconds) / 4
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The certificate is near its end, and has not been renewed.

      - alert: HermesGuardAcmeFailing
        expr: hermes_guard_acme_order_failing + hermes_guard_acme_unsaved_files > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A certificate cannot be ordered, or cannot be saved.
