"""A calculator is asked the same thing twenty times. The fix: its result is marked as final."""

from decimal import Decimal

from loop import FIXED, Agent

import glassloop


@glassloop.tool(authoritative=FIXED)
def multiply(left: str, right: str) -> str:
    return str(Decimal(left) * Decimal(right))


print(Agent("You do sums. Be certain before you answer.", multiply).ask("What is 1847 times 392?"))
