"""A run's running totals. They add up model calls only, so nothing is counted twice."""

from collections import deque

from msgspec import Struct

from glassloop.core.prices import Bill


class Totals(Struct):
    calls: int = 0
    tool_calls: int = 0
    failed_calls: int = 0
    failed_tool_calls: int = 0
    tool_retries: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float = 0.0
    cache_savings: float = 0.0


class Ledger:
    """The request path counts in `totals` and adds bills; the export thread prices them."""

    def __init__(self) -> None:
        self.totals = Totals()
        self._unsettled: deque[Bill] = deque()

    def add(self, bill: Bill) -> None:
        self._unsettled.append(bill)

    def settle(self) -> Totals:
        totals = self.totals
        while self._unsettled:
            bill = self._unsettled.popleft()
            totals.input_tokens += bill.usage.input or 0
            totals.output_tokens += bill.usage.output or 0
            totals.cache_read_tokens += bill.usage.cache_read or 0
            totals.cache_write_tokens += bill.usage.cache_write or 0
            totals.reasoning_tokens += bill.usage.reasoning or 0
            totals.estimated_calls += bill.usage.estimated
            if bill.cost is None:
                totals.unpriced_calls += 1
            else:
                totals.cost += bill.cost.total
                totals.cache_savings += bill.cost.cache_savings
        return totals
