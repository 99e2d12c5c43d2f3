<!-- Grafana runs any SQL that it is given, so its user can read our database and do nothing else. -->
<clickhouse>
    <profiles>
        <grafana>
            <readonly>1</readonly>
            <max_memory_usage>1000000000</max_memory_usage>
            <constraints>
                <!-- The plugin sets this on every query. -->
                <max_execution_time>
                    <changeable_in_readonly/>
                </max_execution_time>
            </constraints>
        </grafana>
    </profiles>
    <users>
        <grafana>
            <password from_env="GRAFANA_CLICKHOUSE_PASSWORD"/>
            <profile>grafana</profile>
            <networks>
                <ip>::/0</ip>
            </networks>
            <grants>
                <query>GRANT SELECT ON glassloop.*</query>
            </grants>
        </grafana>
    </users>
</clickhouse>
