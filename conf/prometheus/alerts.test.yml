# Each alert fires when it should, and stays quiet in the nearest case where it should not.
# A series has one sample a minute: 0+5x10 is 0, 5, … 50.
rule_files:
  - alerts.yml

tests:
  - name: a guard that cannot be scraped
    interval: 1m
    input_series:
      - { series: 'up{job="hermes-guard", instance="a"}', values: 1 0 1 0x5 }
      - { series: 'up{job="another", instance="b"}', values: 0x8 }
    alert_rule_test:
      - { alertname: HermesGuardDown, eval_time: 4m }
      - alertname: HermesGuardDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: hermes-guard, instance: a }
            exp_annotations: { summary: The guard cannot be scraped. }

  - name: a guard that is not even discovered
    interval: 1m
    alert_rule_test:
      - alertname: HermesGuardDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: hermes-guard }
            exp_annotations: { summary: The guard cannot be scraped. }

  - name: Hermes is down for longer than a restart
    interval: 1m
    input_series:
      - { series: hermes_guard_hermes_up, values: 1 0 1 0x5 }
    alert_rule_test:
      - { alertname: HermesDown, eval_time: 4m }
      - alertname: HermesDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: Hermes does not answer the guard's health probe. }

  - name: a store that fails once, or stays down
    interval: 1m
    input_series:
      - { series: 'hermes_guard_store_errors_total{instance="once"}', values: 0x4 1x15 }
      - { series: 'hermes_guard_store_up{instance="once"}', values: 1x20 }
      - { series: 'hermes_guard_store_up{instance="down"}', values: 1x14 0x5 }
    alert_rule_test:
      - { alertname: HermesGuardStoreErrors, eval_time: 4m }
      - alertname: HermesGuardStoreErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: once }
            exp_annotations: { summary: "The store is failing, so authentic requests get 503." }
      - alertname: HermesGuardStoreErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, instance: down }
            exp_annotations: { summary: "The store is failing, so authentic requests get 503." }

  - name: a store that has lost its records, for a day
    interval: 1h
    input_series:
      - { series: 'hermes_guard_store_lost_timestamp_seconds{instance="lost"}', values: 0 3600x30 }
      - { series: 'hermes_guard_store_lost_timestamp_seconds{instance="whole"}', values: 0x31 }
    alert_rule_test:
      - alertname: HermesGuardStoreLost
        eval_time: 2h
        exp_alerts:
          - exp_labels: { severity: critical, instance: lost }
            exp_annotations:
              summary: The store has lost its records. Waiting events may be gone, and old requests can run again.
      - { alertname: HermesGuardStoreLost, eval_time: 26h }

  - name: a queue that stays blocked, but not one that waits out a restart
    interval: 1m
    input_series:
      - { series: 'hermes_guard_queue_blocked{route="stuck"}', values: 1x10 }
      - { series: 'hermes_guard_queue_blocked{route="restart"}', values: 1 1 0 0 1 1 1 0x3 }
    alert_rule_test:
      - alertname: HermesGuardQueueBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, route: stuck }
            exp_annotations: { summary: The queue of stuck is not getting through to Hermes. }

  - name: a burst of auth failures, spread over replicas and reasons
    interval: 1m
    input_series:
      - { series: 'hermes_guard_auth_failures_total{instance="a", route="busy", reason="bad_signature"}', values: 0+6x10 }
      - { series: 'hermes_guard_auth_failures_total{instance="b", route="busy", reason="stale_timestamp"}', values: 0+6x10 }
      - { series: 'hermes_guard_auth_failures_total{instance="a", route="calm", reason="bad_signature"}', values: 0+6x10 }
    alert_rule_test:
      - alertname: HermesGuardAuthFailureBurst
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, route: busy }
            exp_annotations: { summary: busy refused more than 50 signatures or keys in 5 minutes. }

  - name: a botched rotation, but not forgeries beside successes, nor scanners
    interval: 1m
    input_series:
      - { series: 'hermes_guard_requests_total{route="rotated", outcome="accepted"}', values: 0+1x10 10x50 }
      - { series: 'hermes_guard_requests_total{route="rotated", outcome="bad_signature"}', values: 0x10 1+1x50 }
      - { series: 'hermes_guard_requests_total{route="forged", outcome="queued"}', values: 0+1x60 }
      - { series: 'hermes_guard_requests_total{route="forged", outcome="bad_signature"}', values: 0+9x60 }
      - { series: 'hermes_guard_requests_total{route="crawled", outcome="method_not_allowed"}', values: 0+1x60 }
      - { series: 'hermes_guard_requests_total{route="stray", outcome="missing_signature"}', values: 0x30 1x30 }
      - { series: 'hermes_guard_requests_total{route="_unknown", outcome="unknown_route"}', values: 0+9x60 }
    alert_rule_test:
      - { alertname: HermesGuardRouteFailing, eval_time: 30m }
      - alertname: HermesGuardRouteFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: { severity: warning, route: rotated }
            exp_annotations: { summary: rotated has had failures and no success for 30 minutes. }

  - name: a route that is starved at a cap of runs, but not one that gets its turns
    interval: 1m
    input_series:
      - { series: 'hermes_guard_requests_total{route="starved", outcome="run_limited"}', values: 0+1x40 }
      - { series: 'hermes_guard_requests_total{route="busy", outcome="run_limited"}', values: 0+9x40 }
      - { series: 'hermes_guard_requests_total{route="busy", outcome="accepted"}', values: 0+1x40 }
    alert_rule_test:
      - alertname: HermesGuardRouteFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, route: starved }
            exp_annotations: { summary: starved has had failures and no success for 30 minutes. }

  - name: Hermes refuses a direct route and a queued one
    interval: 1m
    input_series:
      - { series: 'hermes_guard_requests_total{route="direct", outcome="hermes_refused"}', values: 0x4 1 }
      - { series: 'hermes_guard_queue_attempts_total{route="queued", outcome="hermes_refused"}', values: 0x4 30 }
      - { series: 'hermes_guard_queue_attempts_total{route="waiting", outcome="hermes_unavailable"}', values: 0+30x5 }
    alert_rule_test:
      - { alertname: HermesGuardRefusedByHermes, eval_time: 4m }
      - alertname: HermesGuardRefusedByHermes
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, route: direct }
            exp_annotations: { summary: "Hermes and the guard disagree about direct: its secret, name or size limit." }
          - exp_labels: { severity: critical, route: queued }
            exp_annotations: { summary: "Hermes and the guard disagree about queued: its secret, name or size limit." }

  - name: an API server that is down alone, and not one that is down with Hermes
    interval: 1m
    input_series:
      - { series: 'hermes_guard_hermes_api_up{instance="a"}', values: 1 0x5 }
      - { series: 'hermes_guard_hermes_up{instance="a"}', values: 1x6 }
      - { series: 'hermes_guard_hermes_api_up{instance="b"}', values: 1 0x5 }
      - { series: 'hermes_guard_hermes_up{instance="b"}', values: 1 0x5 }
    alert_rule_test:
      - { alertname: HermesApiDown, eval_time: 2m }
      - alertname: HermesApiDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "Hermes's API server does not answer, though its webhook port does." }

  - name: a script that drops every event, and not one that lets some through
    interval: 1m
    input_series:
      - { series: 'hermes_guard_requests_total{route="direct", outcome="script_dropped"}', values: 0+1x20 }
      - { series: 'hermes_guard_requests_total{route="queued", outcome="queued"}', values: 0+1x20 }
      - { series: 'hermes_guard_requests_total{route="queued", outcome="script_dropped"}', values: 0x20 }
      - { series: 'hermes_guard_queue_attempts_total{route="queued", outcome="script_dropped"}', values: 0+1x20 }
      - { series: 'hermes_guard_queue_attempts_total{route="picky", outcome="script_dropped"}', values: 0+1x20 }
      - { series: 'hermes_guard_queue_attempts_total{route="picky", outcome="accepted"}', values: 0x4 1x16 }
    alert_rule_test:
      - { alertname: HermesGuardRouteFailing, eval_time: 20m }
      - alertname: HermesGuardScriptDropsAll
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, route: direct }
            exp_annotations: { summary: "The script of direct has dropped every event for 30 minutes, and may be crashing." }
          - exp_labels: { severity: warning, route: queued }
            exp_annotations: { summary: "The script of queued has dropped every event for 30 minutes, and may be crashing." }

  - name: API clients that are refused, failing and limited, and one with a little of the last two
    interval: 1m
    input_series:
      - { series: 'hermes_guard_api_requests_total{client="refused", outcome="hermes_refused"}', values: 0x14 1 }
      - { series: 'hermes_guard_api_requests_total{client="failing", outcome="run_failed"}', values: 0x14 2 }
      - { series: 'hermes_guard_api_requests_total{client="failing", outcome="hermes_timeout"}', values: 0x14 1 }
      - { series: 'hermes_guard_api_requests_total{client="failing", outcome="ok"}', values: 0+9x15 }
      - { series: 'hermes_guard_api_requests_total{client="limited", outcome="rate_limited"}', values: 0x14 8 }
      - { series: 'hermes_guard_api_requests_total{client="fine", outcome="run_failed"}', values: 0x14 2 }
      - { series: 'hermes_guard_api_requests_total{client="fine", outcome="rate_limited"}', values: 0x14 4 }
    alert_rule_test:
      - alertname: HermesGuardApiRefusedByHermes
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, client: refused }
            exp_annotations: { summary: "Hermes does not take the key under which refused's calls go." }
      - alertname: HermesGuardApiCallsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, client: failing }
            exp_annotations: { summary: failing has had 3 or more failed calls in 15 minutes. }
      - alertname: HermesGuardApiClientLimited
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, client: limited }
            exp_annotations: { summary: limited has been told 429 five or more times in 15 minutes. }

  - name: one replay, but no number of duplicates
    interval: 1m
    input_series:
      - { series: 'hermes_guard_requests_total{route="r", outcome="replay"}', values: 0x4 1x15 }
      - { series: 'hermes_guard_requests_total{route="r", outcome="duplicate"}', values: 0+9x20 }
    alert_rule_test:
      - { alertname: HermesGuardReplays, eval_time: 4m }
      - alertname: HermesGuardReplays
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, route: r, outcome: replay }
            exp_annotations: { summary: r refused an authentic request as replay. }
      - { alertname: HermesGuardReplays, eval_time: 20m }

  - name: an old queue, once however many replicas report it
    interval: 1m
    input_series:
      - { series: 'hermes_guard_queue_oldest_age_seconds{instance="a", route="r"}', values: 0+60x20 }
      - { series: 'hermes_guard_queue_oldest_age_seconds{instance="b", route="r"}', values: 0+60x20 }
    alert_rule_test:
      - { alertname: HermesGuardQueueOld, eval_time: 15m }
      - alertname: HermesGuardQueueOld
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, route: r }
            exp_annotations: { summary: An event has waited on r for more than 15 minutes. }

  - name: a full queue
    interval: 1m
    input_series:
      - { series: 'hermes_guard_requests_total{route="r", outcome="queue_full"}', values: 0x4 1 }
    alert_rule_test:
      - { alertname: HermesGuardQueueFull, eval_time: 4m }
      - alertname: HermesGuardQueueFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, route: r }
            exp_annotations: { summary: The queue of r is full and turns events away. }

  - name: a parked event, until it is dealt with
    interval: 1m
    input_series:
      - { series: 'hermes_guard_queue_parked{route="r"}', values: 0 1 1 0 }
    alert_rule_test:
      - alertname: HermesGuardEventsParked
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, route: r }
            exp_annotations: { summary: "r has parked events, which wait for an operator." }
      - { alertname: HermesGuardEventsParked, eval_time: 3m }

  - name: a provider that stays down, once however many replicas report it
    interval: 1m
    input_series:
      - { series: 'hermes_guard_provider_down{instance="a"}', values: 0 1 1 0 1x6 }
      - { series: 'hermes_guard_provider_down{instance="b"}', values: 0 1 1 0 1x6 }
    alert_rule_test:
      - { alertname: HermesGuardProviderDown, eval_time: 8m }
      - alertname: HermesGuardProviderDown
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The model's provider is failing, so the queues are held." }

  - name: one unhandled run, for an hour
    interval: 1m
    input_series:
      - { series: 'hermes_guard_runs_unhandled_total{instance="a", route="r"}', values: 0x4 1x65 }
      - { series: 'hermes_guard_runs_unhandled_total{instance="b", route="r"}', values: 0x70 }
    alert_rule_test:
      - { alertname: HermesGuardRunsUnhandled, eval_time: 4m }
      - alertname: HermesGuardRunsUnhandled
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, route: r }
            exp_annotations:
              summary: A run on r failed or missed its target, and is neither retried nor parked.
      - { alertname: HermesGuardRunsUnhandled, eval_time: 70m }

  - name: a spent budget, but not one that two replicas report nearly spent
    interval: 1m
    input_series:
      - { series: 'hermes_guard_run_budget_used_ratio{instance="a", route="r", budget="100 runs/day"}', values: 0.99 1 0.9 }
      - { series: 'hermes_guard_run_budget_used_ratio{instance="b", route="r", budget="100 runs/day"}', values: 0.99 1 0.9 }
      - { series: 'hermes_guard_run_budget_used_ratio{instance="a", route="_all", budget="10 usd/day"}', values: 0.5x2 }
    alert_rule_test:
      - { alertname: HermesGuardBudgetSpent, eval_time: 0m }
      - alertname: HermesGuardBudgetSpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, route: r, budget: 100 runs/day }
            exp_annotations: { summary: r has spent its budget of 100 runs/day. }
      - { alertname: HermesGuardBudgetSpent, eval_time: 2m }

  - name: limits that stay unenforced
    interval: 1m
    input_series:
      - { series: hermes_guard_run_limits_unenforced, values: 0 2 2 0 2x6 }
    alert_rule_test:
      - { alertname: HermesGuardRunLimitsUnenforced, eval_time: 8m }
      - alertname: HermesGuardRunLimitsUnenforced
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A setting for runs has no effect, for want of the plugin or of prices." }

  - name: a plugin that is gone, for a day, but not one that was never there, nor a Hermes that is down
    interval: 5m
    input_series:
      - { series: 'hermes_guard_runs_tracked{job="gone"}', values: 1 0x300 }
      - { series: 'hermes_guard_hermes_up{job="gone"}', values: 1x301 }
      - { series: 'hermes_guard_runs_tracked{job="replaced", instance="old"}', values: 1 stale }
      - { series: 'hermes_guard_runs_tracked{job="replaced", instance="new"}', values: _ 0x300 }
      - { series: 'hermes_guard_hermes_up{job="replaced", instance="new"}', values: _ 1x300 }
      - { series: 'hermes_guard_runs_tracked{job="never"}', values: 0x301 }
      - { series: 'hermes_guard_hermes_up{job="never"}', values: 1x301 }
      - { series: 'hermes_guard_runs_tracked{job="down"}', values: 1 0x300 }
      - { series: 'hermes_guard_hermes_up{job="down"}', values: 1 0x300 }
    alert_rule_test:
      - { alertname: HermesGuardRunsUntracked, eval_time: 6m }
      - alertname: HermesGuardRunsUntracked
        eval_time: 23h
        exp_alerts:
          - exp_labels: { severity: warning, job: gone }
            exp_annotations: { summary: "The plugin is gone or has missed a run, so a run can fail unseen." }
          - exp_labels: { severity: warning, job: replaced, instance: new }
            exp_annotations: { summary: "The plugin is gone or has missed a run, so a run can fail unseen." }
      - { alertname: HermesGuardRunsUntracked, eval_time: 25h }

  - name: one run that the plugin missed, but no number of failed ones
    interval: 1m
    input_series:
      - { series: 'hermes_guard_runs_total{route="r", state="untracked"}', values: 0x4 1x5 }
      - { series: 'hermes_guard_runs_total{route="r", state="failed"}', values: 0+9x10 }
    alert_rule_test:
      - { alertname: HermesGuardRunsUntracked, eval_time: 4m }
      - alertname: HermesGuardRunsUntracked
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, route: r }
            exp_annotations: { summary: "The plugin is gone or has missed a run, so a run can fail unseen." }

  - name: callbacks that keep failing or are given up, but not failures beside successes, nor a short outage
    interval: 1m
    input_series:
      - { series: 'hermes_guard_callbacks_total{route="down", outcome="failed"}', values: 0 8x4 9x5 10x5 11x5 }
      - { series: 'hermes_guard_callbacks_total{route="down", outcome="sent"}', values: 0x23 }
      - { series: 'hermes_guard_callbacks_total{route="lost", outcome="given_up"}', values: 0 1x22 }
      - { series: 'hermes_guard_callbacks_total{route="lost", outcome="sent"}', values: 0+1x23 }
      - { series: 'hermes_guard_callbacks_total{instance="a", route="flaky", outcome="failed"}', values: 0+1x23 }
      - { series: 'hermes_guard_callbacks_total{instance="b", route="flaky", outcome="sent"}', values: 0+1x23 }
      - { series: 'hermes_guard_callbacks_total{route="restart", outcome="failed"}', values: 0 6 7x21 }
      - { series: 'hermes_guard_callbacks_total{route="restart", outcome="sent"}', values: 0x3 1x19 }
    alert_rule_test:
      - { alertname: HermesGuardCallbacksFailing, eval_time: 15m }
      - alertname: HermesGuardCallbacksFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, route: down }
            exp_annotations: { summary: Callbacks of down are not reaching their receiver. }
          - exp_labels: { severity: warning, route: lost }
            exp_annotations: { summary: Callbacks of lost are not reaching their receiver. }

  - name: a failed reload that is not mended
    interval: 1m
    input_series:
      - { series: hermes_guard_config_reload_success, values: 1 0 0 1 0x6 }
    alert_rule_test:
      - { alertname: HermesGuardReloadFailed, eval_time: 8m }
      - alertname: HermesGuardReloadFailed
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: The configuration on disk is not the one in force. }

  - name: a file or a secret of Hermes's that stays unusable
    interval: 1m
    input_series:
      - { series: 'hermes_guard_hermes_home_errors{instance="file"}', values: 1x10 }
      - { series: 'hermes_guard_hermes_secrets_missing{instance="file"}', values: 0x10 }
      - { series: 'hermes_guard_hermes_home_errors{instance="secret"}', values: 0x10 }
      - { series: 'hermes_guard_hermes_secrets_missing{instance="secret"}', values: 1x10 }
      - { series: 'hermes_guard_hermes_home_errors{instance="mended"}', values: 1x2 0x7 }
      - { series: 'hermes_guard_hermes_secrets_missing{instance="mended"}', values: 0x10 }
    alert_rule_test:
      - alertname: HermesGuardHomeUnusable
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: file }
            exp_annotations: { summary: A file or secret in Hermes's home cannot be used. }
          - exp_labels: { severity: warning, instance: secret }
            exp_annotations: { summary: A file or secret in Hermes's home cannot be used. }

  - name: a certificate with under 14 days and under a quarter of its life left, or none yet
    interval: 1m
    input_series:
      - { series: 'hermes_guard_certificate_start_timestamp_seconds{instance="13d-of-90"}', values: -6652800x20 }
      - { series: 'hermes_guard_certificate_expiry_timestamp_seconds{instance="13d-of-90"}', values: 1123200x20 }
      - { series: 'hermes_guard_certificate_start_timestamp_seconds{instance="15d-of-90"}', values: -6480000x20 }
      - { series: 'hermes_guard_certificate_expiry_timestamp_seconds{instance="15d-of-90"}', values: 1296000x20 }
      - { series: 'hermes_guard_certificate_start_timestamp_seconds{instance="1d-of-6"}', values: -432000x20 }
      - { series: 'hermes_guard_certificate_expiry_timestamp_seconds{instance="1d-of-6"}', values: 86400x20 }
      - { series: 'hermes_guard_certificate_start_timestamp_seconds{instance="2d-of-6"}', values: -345600x20 }
      - { series: 'hermes_guard_certificate_expiry_timestamp_seconds{instance="2d-of-6"}', values: 172800x20 }
      - { series: 'hermes_guard_certificate_start_timestamp_seconds{instance="unissued"}', values: 0x20 }
      - { series: 'hermes_guard_certificate_expiry_timestamp_seconds{instance="unissued"}', values: 0x20 }
    alert_rule_test:
      - alertname: HermesGuardCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: 13d-of-90 }
            exp_annotations: { summary: "The certificate is near its end, and has not been renewed." }
          - exp_labels: { severity: warning, instance: 1d-of-6 }
            exp_annotations: { summary: "The certificate is near its end, and has not been renewed." }
          - exp_labels: { severity: warning, instance: unissued }
            exp_annotations: { summary: "The certificate is near its end, and has not been renewed." }

  - name: an order or a write that keeps failing, but not one that fails once
    interval: 1m
    input_series:
      - { series: 'hermes_guard_acme_order_failing{instance="order"}', values: 1x40 }
      - { series: 'hermes_guard_acme_unsaved_files{instance="order"}', values: 0x40 }
      - { series: 'hermes_guard_acme_order_failing{instance="write"}', values: 0x40 }
      - { series: 'hermes_guard_acme_unsaved_files{instance="write"}', values: 1x40 }
      - { series: 'hermes_guard_acme_order_failing{instance="once"}', values: 1x2 0x37 }
      - { series: 'hermes_guard_acme_unsaved_files{instance="once"}', values: 0x40 }
    alert_rule_test:
      - alertname: HermesGuardAcmeFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, instance: order }
            exp_annotations: { summary: "A certificate cannot be ordered, or cannot be saved." }
          - exp_labels: { severity: warning, instance: write }
            exp_annotations: { summary: "A certificate cannot be ordered, or cannot be saved." }
