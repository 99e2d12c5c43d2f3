"""The `glassloop` command."""
