"""Running one cell: its policy, its names, what it shows and how it ends."""
