"""What interactive front ends share: commands such as `undo`, and saving what a session made."""
