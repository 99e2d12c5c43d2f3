"""One module for each dashboard, and the pieces that they share."""
