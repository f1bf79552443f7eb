"""Catching the model calls of clients that know nothing of the cache."""
