# Tempo 3.0, as a single binary on local disk.

server:
  http_listen_port: 3200

distributor:
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317

storage:
  trace:
    backend: local
    local:
      path: /var/tempo/blocks
    wal:
      path: /var/tempo/wal

live_store:
  wal:
    # Spans that come late, from a spool or after an outage, can still be found by their own time.
    ingestion_time_range_slack: 24h

overrides:
  defaults:
    compaction:
      block_retention: 336h
    global:
      # Room for a run of 10,000 steps.
      max_bytes_per_trace: 30000000
    read:
      # Otherwise search results lose leading zeros, and no longer match the ids in ClickHouse.
      left_pad_trace_ids: true

usage_report:
  reporting_enabled: false
