"""Rendering that all front ends share. What cells and models produce is untrusted, and is never run."""
