# The stack's Collector: this file, laid over glassloop.yaml. Spans go to Tempo without content, metrics
# to Prometheus, and spans and content to ClickHouse.
#
# Each exporter has a queue on disk and retries for ever, so what was acknowledged is not lost.
# There is no batch processor, because it acknowledges what is still in its memory.

extensions:
  health_check:
    endpoint: 0.0.0.0:13133

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
        max_recv_msg_size_mib: 20
      http:
        endpoint: 0.0.0.0:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 600
    spike_limit_mib: 150

exporters:
  otlp_grpc/tempo:
    endpoint: tempo:4317
    tls:
      insecure: true
    retry_on_failure: &for_ever
      max_interval: 15s
      max_elapsed_time: 0
    sending_queue:
      storage: file_storage/glassloop
      sizer: bytes
      queue_size: 1073741824
      # Below Tempo's limit of 4 MiB for a message.
      batch: { sizer: bytes, min_size: 1000000, max_size: 3000000, flush_timeout: 500ms }

  # Not batched: Prometheus refuses a whole request for one sample that it cannot take.
  otlp_http/prometheus:
    endpoint: http://prometheus:9090/api/v1/otlp
    retry_on_failure: *for_ever
    sending_queue:
      storage: file_storage/glassloop
      sizer: bytes
      queue_size: 268435456
      num_consumers: 2

service:
  extensions: [health_check, file_storage/glassloop]
  pipelines:
    traces/tempo:
      receivers: [otlp]
      processors: [memory_limiter, transform/glassloop_no_content]
      exporters: [otlp_grpc/tempo]
    # Unlike a shared Collector, this one keeps whatever it is sent.
    traces/glassloop:
      processors: [memory_limiter]
    logs/glassloop:
      processors: [memory_limiter, transform/glassloop_event_name]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, transform/glassloop_increments]
      exporters: [otlp_http/prometheus]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: 0.0.0.0
                port: 8888
                without_type_suffix: true
                without_units: true
