"""Run each with `python -m benchmarks.NAME`, on a machine that is otherwise idle."""
