# Each alert is quiet while all is well, and fires once it is not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="h",job="lund"}', values: 1 1 0+0x9}
    alert_rule_test:
      - {alertname: LundDown, eval_time: 3m, exp_alerts: []}
      - alertname: LundDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: h, job: lund, severity: critical}
            exp_annotations: {summary: "lund on h does not answer. Run lunctl doctor there."}
  - interval: 1m
    input_series:
      - {series: 'lund_volume_health{instance="h",volume="db",health="down"}', values: 0 0 1+0x20}
      - {series: 'lund_volume_state{instance="h",volume="db",state="attached"}', values: 1+0x9}
      - {series: 'lund_volume_health{instance="h",volume="dormant",health="down"}', values: 1+0x9}
      - {series: 'lund_volume_state{instance="h",volume="dormant",state="attached"}', values: 0+0x9}
    alert_rule_test:
      - {alertname: LundVolumeDown, eval_time: 1m, exp_alerts: []}
      - alertname: LundVolumeDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: h, volume: db, health: down, severity: critical}
            exp_annotations: {summary: "db on h has no working path."}
  - interval: 1m
    input_series:
      - {series: 'lund_volume_health{instance="h",volume="db",health="fenced"}', values: 0 0 1+0x20}
    alert_rule_test:
      - {alertname: LundVolumeNeedsAPerson, eval_time: 1m, exp_alerts: []}
      - alertname: LundVolumeNeedsAPerson
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: h, volume: db, health: fenced, severity: critical}
            exp_annotations: {summary: "db on h is fenced. See lunctl status."}
  - interval: 1m
    input_series:
      - {series: 'lund_volume_health{instance="h",volume="db",health="degraded"}', values: 0 0 1+0x20}
    alert_rule_test:
      - {alertname: LundVolumeDegraded, eval_time: 5m, exp_alerts: []}
      - alertname: LundVolumeDegraded
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: h, volume: db, health: degraded, severity: warning}
            exp_annotations: {summary: "db on h is degraded. See lunctl status."}
  - interval: 1m
    input_series:
      - {series: 'lund_volume_state{instance="h",volume="db",state="detaching"}', values: 0 0 1+0x20}
    alert_rule_test:
      - {alertname: LundVolumeStuck, eval_time: 5m, exp_alerts: []}
      - alertname: LundVolumeStuck
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: h, volume: db, state: detaching, severity: critical}
            exp_annotations: {summary: "db on h is still detaching."}
  - interval: 1m
    input_series:
      - {series: 'lund_login_failures_total{instance="h",cause="authentication"}', values: 0 0 1+0x20}
    alert_rule_test:
      - {alertname: LundCredentialsRefused, eval_time: 1m, exp_alerts: []}
      - alertname: LundCredentialsRefused
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: h, cause: authentication, severity: warning}
            exp_annotations: {summary: "A target refuses the credentials of h."}
  - interval: 1m
    input_series:
      - {series: 'lund_fencing_events_total{instance="h",event="took_over"}', values: 0 0 1+0x20}
    alert_rule_test:
      - {alertname: LundTookOver, eval_time: 1m, exp_alerts: []}
      - alertname: LundTookOver
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: h, event: took_over, severity: warning}
            exp_annotations: {summary: "h has evicted another host from a LUN."}
  - interval: 1m
    input_series:
      - {series: 'lund_config_ok{instance="h"}', values: 1 1 0+0x20}
    alert_rule_test:
      - {alertname: LundConfigurationWrong, eval_time: 9m, exp_alerts: []}
      - alertname: LundConfigurationWrong
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: h, severity: warning}
            exp_annotations: {summary: "Run lund --check-config on h."}
  - interval: 1m
    input_series:
      - {series: 'lund_path_slow{instance="h",volume="db",portal="p"}', values: 0 1 0 1+0x20}
    alert_rule_test:
      - {alertname: LundPathSlow, eval_time: 12m, exp_alerts: []}
      - alertname: LundPathSlow
        eval_time: 14m
        exp_alerts:
          - exp_labels: {instance: h, volume: db, portal: p, severity: warning}
            exp_annotations: {summary: "The path to p of db on h is far slower than another."}
  - interval: 5m
    input_series:
      - {series: 'lund_path_drained{instance="h",volume="db",portal="p"}', values: 0 1+0x300}
      - {series: 'lund_path_drained{instance="h",volume="logs",portal="p"}', values: 0 1+0x300}
    alert_rule_test:
      - {alertname: LundDrainForgotten, eval_time: 23h, exp_alerts: []}
      - alertname: LundDrainForgotten
        eval_time: 25h
        exp_alerts:
          - exp_labels: {instance: h, portal: p, severity: warning}
            exp_annotations: {summary: "p has been drained on h for a day. See lunctl undrain."}
