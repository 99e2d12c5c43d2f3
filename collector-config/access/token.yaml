# COLLECTOR_ACCESS=token: the receiver takes data only with the agents' token.

extensions:
  bearertokenauth:
    token: ${env:GLASSLOOP_AGENT_TOKEN}

receivers:
  otlp:
    protocols:
      grpc:
        auth: { authenticator: bearertokenauth }
      http:
        auth: { authenticator: bearertokenauth }

service:
  extensions: [health_check, file_storage/glassloop, bearertokenauth]
