<!-- ClickHouse on a laptop: bounded memory, and none of the log tables that would fill its disk. -->
<clickhouse>
    <timezone>UTC</timezone>
    <logger>
        <level>warning</level>
        <console>true</console>
        <log remove="remove"/>
        <errorlog remove="remove"/>
    </logger>

    <max_server_memory_usage_to_ram_ratio>0.8</max_server_memory_usage_to_ram_ratio>
    <mark_cache_size>134217728</mark_cache_size>

    <asynchronous_insert_log remove="remove"/>
    <asynchronous_metric_log remove="remove"/>
    <error_log remove="remove"/>
    <metric_log remove="remove"/>
    <opentelemetry_span_log remove="remove"/>
    <part_log remove="remove"/>
    <processors_profile_log remove="remove"/>
    <query_log remove="remove"/>
    <query_metric_log remove="remove"/>
    <query_thread_log remove="remove"/>
    <query_views_log remove="remove"/>
    <text_log remove="remove"/>
    <trace_log remove="remove"/>
</clickhouse>
