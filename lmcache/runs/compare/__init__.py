"""Comparing two runs: which calls go together, and why their requests differ."""
