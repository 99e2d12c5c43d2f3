"""From OTLP bodies and spool files to rows on disk."""
