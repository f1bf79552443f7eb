"""Where things are composed: settings, roles, budget."""
