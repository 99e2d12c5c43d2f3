# Grafana reads $NAME from its environment here. A literal dollar sign is written twice.
apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    uid: glassloop-prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      httpMethod: POST
      timeInterval: 15s
      manageAlerts: true
      alertmanagerUid: glassloop-alertmanager
      exemplarTraceIdDestinations:
        - name: trace_id
          datasourceUid: glassloop-tempo
        - name: trace_id
          url: /d/glassloop-runs?var-run=$${__value.raw}&var-call=
          urlDisplayLabel: Trace and prompts

  - name: Alertmanager
    type: alertmanager
    uid: glassloop-alertmanager
    access: proxy
    url: http://alertmanager:9093
    jsonData:
      implementation: prometheus

  - name: ClickHouse
    type: grafana-clickhouse-datasource
    uid: glassloop-clickhouse
    access: proxy
    jsonData:
      host: clickhouse
      port: 8123
      protocol: http
      username: grafana
      defaultDatabase: glassloop
      # The plugin's own links lead to tables that keep nothing here.
      logs: { showLogLinks: false }
      traces: { showTraceLinks: false }
    secureJsonData:
      password: $GRAFANA_CLICKHOUSE_PASSWORD

  - name: Tempo
    type: tempo
    uid: glassloop-tempo
    access: proxy
    url: http://tempo:3200
    # "Trace to logs" cannot lead to ClickHouse, so each span gets these links.
    correlations:
      - label: Prompt and reply
        description: What the model saw at this span, in the run explorer
        type: external
        config:
          field: traceID
          target:
            url: /d/glassloop-runs?var-run=$${traceID}&var-call=$${spanID}
      - label: Context as a table
        description: The messages of this model call, from ClickHouse
        type: query
        targetUID: glassloop-clickhouse
        config:
          field: traceID
          target:
            editorType: sql
            pluginVersion: 4.20.0
            format: 1
            queryType: table
            rawSql: >-
              SELECT position, role, body FROM glassloop.call_context(
              run = (SELECT any(run_id) FROM glassloop.spans WHERE trace_id = leftPad('$${traceID}', 32, '0') AND span_id = '$${spanID}'),
              call = (SELECT any(call_number) FROM glassloop.spans WHERE trace_id = leftPad('$${traceID}', 32, '0') AND span_id = '$${spanID}'))
