"""A folder with one JSON file for each entry."""
