"""Identical calls pay once, in a process and between processes."""
