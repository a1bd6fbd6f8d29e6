"""All that runs inside the confined worker. Nothing here imports `stepwell`."""
