"""Requests that embed several inputs at once, taken apart by input and put together again."""
