"""Labels and CT in, numbers out; then those numbers as SR and JSON."""
