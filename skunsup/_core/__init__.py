"""What two or more methods share. Nothing here imports a method."""
