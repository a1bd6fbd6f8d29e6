"""What only the notebook page asks of the server: its files, and sessions as cleaned HTML. None of it is public."""
