# The real servers that the stack's tests run, built into .tools/. They need Go; the first build takes
# about ten minutes.

# $(call go-tool,MODULE,VERSION,COMMANDS). `go install` refuses modules with replace directives.
define go-tool
	rm -rf .tools/build/$(@F) && mkdir -p .tools/build/$(@F)
	cd .tools/build/$(@F) && go mod init tools && go get -tool $(foreach name,$(3),$(1)/cmd/$(name)@$(2)) \
		&& go build -o ../../bin/ $(addprefix $(1)/cmd/,$(3))
endef

.tools/bin/otelcol: tests/stack/collector-manifest.yaml
	mkdir -p .tools/build .tools/bin
	go run go.opentelemetry.io/collector/cmd/builder@v0.165.0 --config $<
	mv .tools/build/otelcol/otelcol $@

# Prometheus 3.14.0, as in docker-compose.yml.
.tools/bin/prometheus:
	$(call go-tool,github.com/prometheus/prometheus,v0.314.0,prometheus promtool)

# Older than in docker-compose.yml: the module of that version lacks its web assets, and does not build.
.tools/bin/alertmanager:
	$(call go-tool,github.com/prometheus/alertmanager,v0.31.1,alertmanager)

.tools/bin/docker-compose:
	mkdir -p .tools/bin
	if docker compose version >/dev/null 2>&1; then \
		printf '#!/bin/sh\nexec docker compose "$$@"\n' > $@ && chmod +x $@; \
	else \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/compose" --channel conda-forge 'docker-compose>=2' \
			&& ln -sf ../compose/bin/docker-compose $@; \
	fi

.tools/bin/minio:
	mkdir -p .tools/bin
	micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/minio" --channel conda-forge minio-server
	ln -sf ../minio/bin/minio $@
