from typing import Annotated

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
RunReference = Annotated[str, Argument(metavar="RUN", help="A run's id, a unique prefix of it, or `last`.")]
Limit = Annotated[int, Option("--limit", "-n", min=1, help="How many at most.")]
Reason = Annotated[str, Option(help="Why, for the audit log.")]
Days = Annotated[int, Option(min=1, help="How far back to look.")]
Finding = Annotated[str | None, Option(help="A kind of finding, `any` or `none`.")]
