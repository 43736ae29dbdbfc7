"""The web console and its JSON API. It holds no clinical logic."""
