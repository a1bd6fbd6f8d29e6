"""How to pickle the types that pickle itself refuses or gets wrong."""
