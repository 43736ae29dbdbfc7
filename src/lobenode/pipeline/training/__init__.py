"""Makes the bundled weights."""
