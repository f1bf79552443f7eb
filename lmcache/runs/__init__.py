"""A run: its record, following it, and comparing two. See specs/runs.md."""
