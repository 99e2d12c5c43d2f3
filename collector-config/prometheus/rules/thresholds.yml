# Every alert's threshold. Change a number after `expr`, and Prometheus takes it up within a minute.
# `glassloop calibrate` proposes values from your own history.
groups:
  - name: glassloop-thresholds
    rules:
      # 1: alerts are recorded and nobody is notified. Useful for the first week.
      - record: glassloop:threshold:record_only
        expr: 0

      # Rules on rates stay quiet below this much traffic in their window.
      - record: glassloop:threshold:min_calls
        expr: 20
      - record: glassloop:threshold:min_runs
        expr: 10
      - record: glassloop:threshold:min_hourly_spend
        expr: 1

      # Infrastructure
      - record: glassloop:threshold:queue_fill_ratio
        expr: 0.5
      - record: glassloop:threshold:model_error_ratio
        expr: 0.1

      # Running
      - record: glassloop:threshold:model_p95_seconds
        expr: 5
      - record: glassloop:threshold:run_p95_seconds
        expr: 30
      - record: glassloop:threshold:tool_failure_ratio
        expr: 0.2
      - record: glassloop:threshold:tool_retries_per_run
        expr: 3
      - record: glassloop:threshold:tool_calls_per_run
        expr: 10
      - record: glassloop:threshold:tokens_per_run
        expr: 500000
      - record: glassloop:threshold:runs_retrying_in_a_row
        expr: 2

      # Cost: against the last day's mean run, and against the same hour of the last seven days.
      - record: glassloop:threshold:run_cost_multiple
        expr: 5
      - record: glassloop:threshold:spend_multiple
        expr: 1.5
      - record: glassloop:threshold:tokens_per_run_multiple
        expr: 1.5

      # Quality
      - record: glassloop:threshold:findings_per_run
        expr: 0.1
      - record: glassloop:threshold:judge_score
        expr: 3.5
      - record: glassloop:threshold:negative_feedback_multiple
        expr: 1.5
      - record: glassloop:threshold:wasted_token_ratio
        expr: 0.4
