"""Other people's models, called through their own packages."""
