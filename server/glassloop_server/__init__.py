"""The glassloop server: OTLP ingest, the store, the API and the console."""
