"""The host's side of the worker process: start it, talk to it, time it out, replace it."""
