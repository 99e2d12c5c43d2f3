"""Run the local server until it is stopped or idle."""

import errno
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from glassloop.core.home import ServerAddress, forget_server, record_server
from glassloop_server.control.database import Database
from glassloop_server.control.desk import Desk
from glassloop_server.control.leases import Lessor
from glassloop_server.control.own_settings import OwnSettings
from glassloop_server.control.tokens import Tokens
from glassloop_server.ingest.intake import SpoolReader
from glassloop_server.quality.judge import Judge
from glassloop_server.review.reviewer import Reviewer
from glassloop_server.store.engine import connect, migrate
from glassloop_server.store.joins import Joiner
from glassloop_server.store.reader import Reader
from glassloop_server.store.writer import Writer
from glassloop_server.web.app import create_app
from glassloop_server.web.backend import Backend
from glassloop_server.web.guard import LOOPBACK_NAMES

_CHORE_SECONDS = 2.0
_JUDGE_SECONDS = 5.0


class CannotServe(Exception):
    pass


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    otlp_port: int
    allow_host: Sequence[str]
    # Set for a server that a command started. It takes other ports if it must, and exits when idle.
    idle_seconds: float | None


def serve(home: Path, options: Options) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    # uvicorn raises the signal again once it has stopped, and we still have to clean up then.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(home / "control.db")))
        tokens = Tokens(database)
        tokens.adopt_from_environment()
        sockets = [stack.enter_context(_listen(options, port)) for port in (options.port, options.otlp_port)]
        if not (tokens.are_required or ip_address(sockets[0].getsockname()[0]).is_loopback):
            raise CannotServe(
                f"{options.host} is not loopback, so the server needs tokens. Make the first with"
                " `glassloop token create NAME --role administrator`, or set GLASSLOOP_ADMIN_TOKEN"
            )
        console_url, otlp_url = (_url(listener) for listener in sockets)

        writing, reading = (stack.enter_context(closing(connect(home))) for _ in range(2))
        migrate(writing)
        writer = Writer(writing)
        own_urls = [f"http://{name}:{sockets[1].getsockname()[1]}" for name in LOOPBACK_NAMES]
        reader = Reader(reading)
        spool, reviewer = SpoolReader(writer, home, own_urls), Reviewer(reader, writer)
        backend = Backend(
            reader,
            writer,
            spool,
            Joiner(writing),
            reviewer,
            database,
            Lessor(database, reader),
            tokens,
            Desk(database),
            OwnSettings(database),
            Judge(reader, writer, database),
        )

        app = create_app(backend, [*options.allow_host, _bracketed(sockets[0].getsockname()[0])])
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
        chores = threading.Thread(target=_do_chores, args=(server, backend, options.idle_seconds))
        chores.start()
        stack.callback(chores.join)
        # Not waited for: a model may take a minute to answer.
        threading.Thread(target=_keep_judging, args=(server, backend), daemon=True).start()
        stack.callback(setattr, server, "should_exit", True)

        is_background = options.idle_seconds is not None
        record_server(home, ServerAddress(console_url, otlp_url, os.getpid(), backend.instance, is_background))
        stack.callback(forget_server, home)
        print(
            f"glassloop: console at {console_url}, OTLP at {otlp_url}, data in {home}",
            file=sys.stderr,
            flush=True,
        )
        server.run(sockets)


def _listen(options: Options, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        return socket.create_server((options.host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and options.idle_seconds is not None:
            return socket.create_server((options.host, 0), family=family)
        reason = "the port is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise CannotServe(
            f"cannot listen on {options.host}:{port}: {reason}; see --host, --port and --otlp-port"
        ) from None


def _bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://{_bracketed({'0.0.0.0': '127.0.0.1', '::': '::1'}.get(address, address))}:{port}"


def _keep_judging(server: uvicorn.Server, backend: Backend) -> None:
    while not server.should_exit:
        try:
            if backend.settings.now.judge.model and backend.judge.judge_some(backend.settings.now):
                continue
        except Exception:
            logging.getLogger("glassloop.server").exception("the judge has failed")
        time.sleep(_JUDGE_SECONDS)


def _do_chores(server: uvicorn.Server, backend: Backend, idle_seconds: float | None) -> None:
    while not server.should_exit:
        backend.do_chores()
        if idle_seconds is not None and time.monotonic() - backend.last_used > idle_seconds:
            server.should_exit = True
        for _ in range(10):
            if not server.should_exit:
                time.sleep(_CHORE_SECONDS / 10)
