# Example Prometheus rules for lund. They expect its scrape job to be called "lund".
groups:
  - name: lund
    rules:
      - alert: LundDown
        expr: up{job="lund"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "lund on {{ $labels.instance }} does not answer. Run lunctl doctor there."

      # Sooner than the default ride_out of 120 s, after which I/O fails.
      - alert: LundVolumeDown
        expr: lund_volume_health{health="down"} == 1 and ignoring (health, state) lund_volume_state{state="attached"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.volume }} on {{ $labels.instance }} has no working path."

      - alert: LundVolumeNeedsAPerson
        expr: lund_volume_health{health=~"fenced|failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.volume }} on {{ $labels.instance }} is {{ $labels.health }}. See lunctl status."

      - alert: LundVolumeDegraded
        expr: lund_volume_health{health="degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} on {{ $labels.instance }} is degraded. See lunctl status."

      - alert: LundPathSlow
        expr: lund_path_slow == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The path to {{ $labels.portal }} of {{ $labels.volume }} on {{ $labels.instance }} is far slower than another."

      - alert: LundDrainForgotten
        expr: max by (instance, portal) (lund_path_drained) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.portal }} has been drained on {{ $labels.instance }} for a day. See lunctl undrain."

      # Such as a persistent volume that has not come back at boot.
      - alert: LundVolumeStuck
        expr: lund_volume_state{state=~"attaching|detaching"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.volume }} on {{ $labels.instance }} is still {{ $labels.state }}."

      # lund tries refused credentials as seldom as every 15 minutes.
      - alert: LundCredentialsRefused
        expr: increase(lund_login_failures_total{cause="authentication"}[20m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A target refuses the credentials of {{ $labels.instance }}."

      - alert: LundTookOver
        expr: increase(lund_fencing_events_total{event="took_over"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has evicted another host from a LUN."

      - alert: LundConfigurationWrong
        expr: lund_config_ok == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Run lund --check-config on {{ $labels.instance }}."
