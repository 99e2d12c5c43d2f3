"""What changes while a process runs: its settings, its share of the daily budgets, and what people tell it."""
