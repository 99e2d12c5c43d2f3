"""Builds the services, and runs the server until it is stopped or idle."""

import errno
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from glassloop._otel.destination import Target, signal_url
from glassloop._util.home import ServerAddress, forget_server, record_server
from glassloop_server.analysis.foreign.job import SpanTranslator
from glassloop_server.analysis.foreign.metrics import SpanMetrics
from glassloop_server.analysis.problems.returns import ReturnWatcher
from glassloop_server.analysis.problems.service import Problems
from glassloop_server.analysis.redetect import CrossProcessDetector
from glassloop_server.analysis.triage.service import Learner
from glassloop_server.analysis.why.service import Diagnoser
from glassloop_server.control.database import Database
from glassloop_server.control.leases import BudgetLeases
from glassloop_server.control.live_runs import LiveRuns
from glassloop_server.control.server_settings import ServerSettings
from glassloop_server.control.tokens import Tokens
from glassloop_server.evaluation.judge import Judge
from glassloop_server.evaluation.judge_prompt import json_objects_in
from glassloop_server.ingest.service import SpoolReader
from glassloop_server.jobs.periodic import periodic_jobs
from glassloop_server.jobs.scheduler import Job, Scheduler
from glassloop_server.jobs.sync import SyncJobs
from glassloop_server.retention.service import RetentionService
from glassloop_server.services import Services
from glassloop_server.store.conversation_links import ConversationLinker
from glassloop_server.store.engine import connect, migrate
from glassloop_server.store.foreign_traces import ForeignTraces
from glassloop_server.store.reader import Reader
from glassloop_server.store.user_sql.runner import SqlRunner
from glassloop_server.store.writer import Writer
from glassloop_server.web.app import create_app
from glassloop_server.web.origin_check import LOOPBACK_NAMES


class StartupError(Exception):
    pass


@dataclass(frozen=True)
class ServerOptions:
    host: str
    port: int
    otlp_port: int
    allow_host: Sequence[str]
    # Set if a command started the server. It then falls back to free ports, and exits after this long idle.
    idle_seconds: float | None


def serve(home: Path, options: ServerOptions) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    # uvicorn raises SIGTERM again after it has stopped. Exiting normally then lets our clean-up run.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(home / "control.db")))
        tokens = Tokens(database)
        tokens.load_from_environment()
        sockets = [stack.enter_context(_listen(options, port)) for port in (options.port, options.otlp_port)]
        if not (tokens.are_required or ip_address(sockets[0].getsockname()[0]).is_loopback):
            raise StartupError(
                f"{options.host} is not loopback, so the server needs tokens. Make the first with"
                " `glassloop token create NAME --role administrator`, or set GLASSLOOP_ADMIN_TOKEN"
            )
        console_url, otlp_url = (_url(listener) for listener in sockets)

        services = build_services(stack, home, database, tokens, sockets[1].getsockname()[1])
        scheduler = Scheduler()
        app = create_app(
            services, SyncJobs(scheduler, services), [*options.allow_host, _bracketed(sockets[0].getsockname()[0])]
        )
        # Clients reuse a connection for five seconds. Closing it at that same moment would drop their request.
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5, timeout_keep_alive=75)
        server = uvicorn.Server(config)

        def stop_when_idle() -> None:
            if options.idle_seconds is not None and not services.retention.is_busy:
                server.should_exit |= time.monotonic() - services.last_used > options.idle_seconds

        scheduler.add(*periodic_jobs(services, scheduler.stopping), Job("stop_when_idle", stop_when_idle, interval=2))
        stack.enter_context(scheduler.running())
        # Decoding triggers many garbage collections. Freezing keeps them from walking every imported module.
        gc.freeze()

        is_background = options.idle_seconds is not None
        record_server(home, ServerAddress(console_url, otlp_url, os.getpid(), services.instance, is_background))
        stack.callback(forget_server, home)
        print(
            f"glassloop: console at {console_url}, OTLP at {otlp_url}, data in {home}",
            file=sys.stderr,
            flush=True,
        )
        server.run(sockets)


def build_services(stack: ExitStack, home: Path, database: Database, tokens: Tokens, otlp_port: int) -> Services:
    # There are six connections, because the embedded engine runs one query at a time on each.
    writing, reading, parallel, background, translating, learning = (
        stack.enter_context(closing(connect(home))) for _ in range(6)
    )
    migrate(writing)
    writer, reader, background_reader = Writer(writing), Reader(reading, parallel), Reader(background)
    settings = ServerSettings(database)
    learner, judge = Learner(reader, Reader(learning)), Judge(background_reader, writer, database)
    judge.riskiest = learner.riskiest
    return Services(
        reader=reader,
        writer=writer,
        spool=SpoolReader(writer, home, [f"http://{name}:{otlp_port}" for name in LOOPBACK_NAMES]),
        linker=ConversationLinker(background),
        detector=CrossProcessDetector(background_reader, writer),
        translator=SpanTranslator(ForeignTraces(translating), writer, settings, _span_metrics(stack)),
        database=database,
        leases=BudgetLeases(database, reader),
        tokens=tokens,
        settings=settings,
        live_runs=LiveRuns(database, lambda: settings.redactor),
        judge=judge,
        sql=stack.enter_context(closing(SqlRunner(lambda: connect(home)))),
        retention=RetentionService(home, database, settings),
        learner=learner,
        problems=Problems(reader, learner, database),
        returns=ReturnWatcher(background_reader, learner, database),
        diagnoser=Diagnoser(reader, learner, database, settings, json_objects_in),
    )


def _span_metrics(stack: ExitStack) -> SpanMetrics | None:
    if not (url := os.environ.get("GLASSLOOP_COLLECTOR_URL")):
        return None
    metrics = SpanMetrics(Target(signal_url(url, "metrics"), os.environ.get("GLASSLOOP_AGENT_TOKEN", ""), timeout=2))
    stack.callback(metrics.send, is_last=True)
    return metrics


def _listen(options: ServerOptions, port: int) -> socket.socket:
    try:
        return listener_at(options.host, port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE and options.idle_seconds is not None:
            return listener_at(options.host, 0)
        reason = "the port is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise StartupError(
            f"cannot listen on {options.host}:{port}: {reason}; see --host, --port and --otlp-port"
        ) from None


def listener_at(host: str, port: int) -> socket.socket:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    # Connections inherit this, which asyncio sets only on sockets of its own making. Without it, the body of each
    # response waits 40 ms for the client to acknowledge the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://{_bracketed({'0.0.0.0': '127.0.0.1', '::': '::1'}.get(address, address))}:{port}"
