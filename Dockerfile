FROM python:3.13-slim-bookworm

COPY pyproject.toml README.md /source/
COPY instrumentation /source/instrumentation
COPY server /source/server
RUN pip install --no-cache-dir "/source[stack-server]" && rm -r /source

RUN useradd --uid 10001 --no-create-home glassloop && install -d -o glassloop -m 700 /var/lib/glassloop
USER 10001
# Telemetry is in ClickHouse. This holds the control state.
ENV GLASSLOOP_HOME=/var/lib/glassloop
EXPOSE 4319
ENTRYPOINT ["python", "-m", "glassloop_server"]
