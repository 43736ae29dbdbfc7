"""A site's labelled cases, for `evaluate` and `train`."""
