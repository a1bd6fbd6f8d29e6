"""What crosses between the host and a worker. The only part of this package that the host imports."""
