"""The server's own sections of the settings file. It remembers them, since a command may start it from anywhere."""

import logging
from pathlib import Path

import msgspec

from glassloop.core.settings import (
    FOR_SERVER,
    Settings,
    SettingsError,
    parse_settings,
    read_settings_file,
    settings_path,
)
from glassloop_server.control import audit
from glassloop_server.control.database import Database

log = logging.getLogger("glassloop.server")


class OwnSettings:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._started_with = settings_path() or Path("glassloop.toml").absolute()
        self._complaint = ""
        self.reload()

    def reload(self) -> None:
        with self._database.transaction() as sql:
            row = sql.execute("SELECT path, sections FROM server_settings ORDER BY number DESC").fetchone()
        self._path = Path(row["path"]) if row else None
        self._sections: str = row["sections"] if row else "{}"
        self.now = msgspec.json.decode(self._sections, type=Settings, strict=False)
        self.refresh()

    def refresh(self) -> None:
        """Another file than the last takes over only if it has one of these sections."""
        try:
            self._read()
            self.is_in_doubt, self._complaint = False, ""
        except SettingsError as error:
            if str(error) != self._complaint:
                log.error("%s; the last good settings stay in force, and nothing expires", error)
            self.is_in_doubt, self._complaint = True, str(error)

    def _read(self) -> None:
        for path in filter(None, (self._started_with, self._path)):
            # An editor empties a file before it writes it.
            if path.exists() and (text := read_settings_file(path)):
                document = parse_settings(text, str(path))
                if path == self._path or document.keys() & FOR_SERVER:
                    self._adopt(path, {name: document[name] for name in (*FOR_SERVER, "prices") if name in document})
                    return

    def _adopt(self, path: Path, sections: dict[str, object]) -> None:
        encoded = msgspec.json.encode(sections).decode()
        if (path, encoded) != (self._path, self._sections):
            with self._database.transaction() as sql:
                sql.execute("INSERT INTO server_settings (path, sections) VALUES (?, ?)", (str(path), encoded))
                audit.append(
                    sql, audit.SERVER, "set server settings", before=msgspec.json.decode(self._sections), after=sections
                )
            self._path, self._sections, self.now = path, encoded, msgspec.convert(sections, Settings, strict=False)
