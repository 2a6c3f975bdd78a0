"""One module for each group of commands; each defines `register(app)`."""
