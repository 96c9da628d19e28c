"""As much of PyCUDA as its adapter touches."""
