"""The sweep's controller and its budget."""
