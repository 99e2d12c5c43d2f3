"""A stand-in for Tempo, which cannot run here: it keeps the OTLP that Tempo would get."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.support.loopback import Loopback
from tests.support.otlp import Telemetry


def serve_grpc(receive, port=0):
    """An OTLP/gRPC endpoint that calls `receive(signal, body)`. Like Tempo, it takes at most 4 MiB at once."""

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            signal = details.method.split(".")[3].replace("trace", "traces")
            return grpc.unary_unary_rpc_method_handler(lambda body, context: receive(signal, body) or b"")

    server = grpc.server(ThreadPoolExecutor(2), [Handler()])
    port = server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    return server, port


class TempoStandIn(Loopback):
    def __init__(self, http_port, grpc_port, received: Telemetry):
        self._received = received
        self._grpc, _ = serve_grpc(received.add, grpc_port)
        super().__init__(http_port)

    def handle(self, http):
        if http.path == "/metrics":
            return http.reply(200, b"", {"content-type": "text/plain; version=0.0.4"})
        names = [span.name for span in self._received.spans if http.path == f"/api/traces/{span.trace}"]
        return http.reply(200 if names else 404, " ".join(names).encode(), {"connection": "close"})

    def __exit__(self, *error):
        self._grpc.stop(None).wait()
        super().__exit__()
