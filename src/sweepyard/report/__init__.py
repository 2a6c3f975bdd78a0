"""Charts and the HTML page."""
