"""The built-in stores."""
