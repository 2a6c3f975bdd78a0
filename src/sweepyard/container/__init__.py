"""What runs beside the user's script. Standard library only."""
