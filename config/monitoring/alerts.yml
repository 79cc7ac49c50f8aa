# Prometheus alert rules for Ferry. The first assumes that the scrape job is named "ferry".
groups:
  - name: ferry
    rules:
      - alert: FerryDown
        expr: up{job="ferry"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: ferryd on {{ $labels.instance }} does not answer
          description: Its jobs fail unless it comes back. See `journalctl -u ferryd`.
      - alert: FerryUnhealthy
        expr: ferry_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not fit for jobs"
          description: "`ferryctl doctor` gives the cause and the remedy."
      - alert: FerryRestarting
        expr: resets(ferry_uptime_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: ferryd on {{ $labels.instance }} keeps restarting
          description: Each restart pauses its jobs. See `journalctl -u ferryd`.
      - alert: FerryConnectionsFailing
        expr: increase(ferry_connections_failed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.instance }} have had network errors
          description: "`ferryctl events` names the peer, the NIC and the first cause."
      - alert: FerryJobStalled
        expr: ferry_jobs_stalled > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job on {{ $labels.instance }} has moved no message for minutes
          description: "`ferryctl why` names the rank or link that it waits for. It may be a checkpoint."
      - alert: FerryLinkDown
        expr: ferry_nic_up == 0 and max_over_time(ferry_nic_up[1d]) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.instance }} has lost its link"
          description: Traffic uses the other rails, if there are any. Check the cable and the switch.
      - alert: FerryLinkFlapping
        expr: increase(ferry_nic_flaps_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.instance }} keeps losing its link"
          description: Each flap pauses the jobs on it. Check the cable and the transceiver.
      - alert: FerryNicErrors
        expr: sum without (counter, kind) (increase(ferry_nic_events_total{kind="error"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.nic }} on {{ $labels.instance }} keeps counting errors"
          description: "`ferryctl doctor` names the counters. Check the cable and the transceiver."
      - alert: FerryOnTcp
        expr: ferry_info{fabric="tcp"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} carries NCCL's traffic over TCP"
          description: If it has RDMA NICs, `ferryctl nics` says why they are not used.
      - alert: FerryCopyingHostMemory
        expr: increase(ferry_registration_ways_total{way="host_shadow"}[30m]) > 0
        labels: {severity: info}
        annotations:
          summary: Host memory on {{ $labels.instance }} is copied instead of mapped
          description: "`ferryctl doctor` says whether the daemon lacks a capability."
      - alert: FerryLimitReached
        expr: increase(ferry_limit_refusals_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A user on {{ $labels.instance }} has reached a limit
          description: "`ferryctl events` names it. Raise it under [limits] and reload."
