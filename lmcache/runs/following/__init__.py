"""Following an earlier run: which of its calls each call is, and when its answer may go."""
