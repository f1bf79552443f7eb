"""Providers' own formats: one module for each API, and framing, credentials and prices."""
