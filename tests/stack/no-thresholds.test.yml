# The rules without the shipped thresholds.
rule_files:
  - ../../collector-config/prometheus/rules/alerts.yml

tests:
  - name: all thresholds are missing but one, which turns record-only mode on
    interval: 1m
    input_series:
      - { series: 'glassloop:threshold:record_only', values: '1x10' }
    promql_expr_test:
      - { eval_time: 6m, expr: 'count(ALERTS{alertname="GlassloopThresholdsMissing", alertstate="firing"})', exp_samples: [{ value: 1 }] }
      - { eval_time: 0m, expr: 'count(ALERTS{alertname="GlassloopRecordOnly", alertstate="firing"})', exp_samples: [{ value: 1 }] }
