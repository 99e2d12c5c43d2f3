import socket
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietServer(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class Loopback:
    """An HTTP server on a thread. Subclasses implement `handle(request)`."""

    def __init__(self, port=0):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if self.headers.get("transfer-encoding") == "chunked":
                    self.body = b"".join(self.chunks())
                owner.handle(self)

            do_GET = do_POST

            def chunks(self):
                while size := int(self.rfile.readline(), 16):
                    yield self.rfile.read(size + 2)[:-2]
                self.rfile.readline()

            def reply(self, status, body=b"", headers=None):
                self.send_response(status)
                for name, value in {"content-length": len(body), **(headers or {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *args):
                pass

        self.closing = threading.Event()
        self._server = QuietServer(("127.0.0.1", port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def use_tls(self, key, certificate):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        accept = self._server.get_request
        self._server.get_request = lambda: (tls.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
        self.url = f"https://127.0.0.1:{self.port}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


def new_certificate(directory):
    """The files of a key and of its certificate for 127.0.0.1."""
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=60):
    """The first true value of `condition`. The limit is there to end a hang, not to time anything."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause := min(2 * pause, 0.1))
    return value
