"""The data that is logged: the base record, what a worker produces, and the settings of a session."""
