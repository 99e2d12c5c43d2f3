"""What all sections of the settings share."""

from typing import Annotated

from msgspec import Meta, Struct

Dollars = Annotated[float, Meta(ge=0, le=1e9)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Count = Annotated[int, Meta(ge=1, le=10**12)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass
