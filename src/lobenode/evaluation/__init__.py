"""Scores outlines against references. Only `lobenode evaluate` imports this."""
