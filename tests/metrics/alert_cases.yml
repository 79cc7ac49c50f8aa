# For `promtool test rules`: every alert fires for the node "bad", and none for "good".
rule_files: [../../config/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="ferry"}', values: 0x20}
      - {series: 'ferry_healthy{instance="bad"}', values: 0x20}
      - {series: 'ferry_uptime_seconds{instance="bad"}', values: 9 1 9 1 9 1+60x15}
      - {series: 'ferry_connections_failed_total{instance="bad"}', values: 0+1x20}
      - {series: 'ferry_nic_up{instance="bad", nic="a"}', values: 1 0x19}
      - {series: 'ferry_nic_flaps_total{instance="bad", nic="a"}', values: 0+1x20}
      - {series: 'ferry_info{instance="bad", fabric="tcp"}', values: 1x20}
      - {series: 'ferry_registration_ways_total{instance="bad", way="host_shadow"}', values: 0+1x20}
      - {series: 'ferry_limit_refusals_total{instance="bad"}', values: 0+1x20}
      - {series: 'ferry_jobs_stalled{instance="bad"}', values: 0 8x19}
      - {series: 'ferry_nic_events_total{instance="bad", kind="error"}', values: 0+1x20}
      - {series: 'ferry_nic_events_total{instance="good", kind="error"}', values: 0 3x19}
      - {series: 'ferry_nic_events_total{instance="good", kind="pause"}', values: 0+1x20}
      - {series: 'ferry_jobs_stalled{instance="good"}', values: 0x12 8 8 8 0x4}
      - {series: 'up{instance="good", job="ferry"}', values: 1x20}
      - {series: 'ferry_healthy{instance="good"}', values: 1x20}
      - {series: 'ferry_uptime_seconds{instance="good"}', values: 9 1+60x19}
      - {series: 'ferry_connections_failed_total{instance="good"}', values: 5x20}
      - {series: 'ferry_nic_up{instance="good", nic="never_cabled"}', values: 0x20}
      - {series: 'ferry_nic_flaps_total{instance="good", nic="a"}', values: 0 1x19}
      - {series: 'ferry_info{instance="good", fabric="roce"}', values: 1x20}
      - {series: 'ferry_registration_ways_total{instance="good", way="host_mapped"}', values: 0+1x20}
      - {series: 'ferry_limit_refusals_total{instance="good"}', values: 0x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{instance="bad"}', value: 11}]
