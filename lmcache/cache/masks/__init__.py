"""Masks: arbitrary text, left out of a key and put back into its answer."""
