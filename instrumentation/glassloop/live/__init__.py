"""What changes while a process runs: its settings, and its share of the daily budgets."""
