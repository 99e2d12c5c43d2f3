FROM python:3.13-slim-bookworm

COPY pyproject.toml README.md /source/
COPY instrumentation /source/instrumentation
COPY server /source/server
RUN pip install --no-cache-dir "/source[stack-server]" && rm -r /source

RUN useradd --uid 10001 --no-create-home glassloop
USER 10001
# The data is in ClickHouse. This holds only a lock.
ENV GLASSLOOP_HOME=/tmp/glassloop
EXPOSE 4319
ENTRYPOINT ["python", "-m", "glassloop_server"]
