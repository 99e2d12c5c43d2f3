"""Connections, and the numbered migrations that own the schema."""

from importlib.resources import files
from pathlib import Path

import clickhouse_connect
from clickhouse_connect.driver import Client

DATABASE = "glassloop"

# Old or hostile timestamps may spread one batch over many months.
_SETTINGS = {"max_partitions_per_insert_block": 0, "async_insert": 0}


class StoreError(Exception):
    pass


def connect_embedded(directory: Path) -> Client:
    client = clickhouse_connect.get_client(interface="chdb", path=str(directory), settings=_SETTINGS, tz_mode="aware")
    return _in_our_database(client)


def _in_our_database(client: Client) -> Client:
    client.command(f"CREATE DATABASE IF NOT EXISTS {DATABASE}")
    client.database = DATABASE
    return client


def migrate(client: Client) -> list[str]:
    """Apply what is new, and return its names. Every statement can be repeated, so a migration can resume."""
    client.command(
        "CREATE TABLE IF NOT EXISTS migrations (number UInt32, applied DateTime('UTC') DEFAULT now())"
        " ENGINE = ReplacingMergeTree ORDER BY number SETTINGS fsync_after_insert = 1"
    )
    applied = {number for (number,) in client.query("SELECT number FROM migrations").result_rows}
    known = {int(file.name[:4]): file for file in (files(__package__) / "migrations").iterdir()}
    if newer := applied - known.keys():
        raise StoreError(f"this data was stored by a newer glassloop (migration {max(newer)}); upgrade to open it")
    pending = sorted(known.keys() - applied)
    for number in pending:
        for statement in known[number].read_text(encoding="utf-8").split(";\n"):
            if statement.strip():
                client.command(statement)
        client.insert("migrations", [[number]], column_names=["number"])
    return [known[number].name for number in pending]
