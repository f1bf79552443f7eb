"""One module for each kind of page. Each reads what its template shows."""
