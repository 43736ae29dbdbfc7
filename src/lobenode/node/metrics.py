"""What the node counts as it runs."""

from prometheus_client import Counter, Histogram

OBJECTS_RECEIVED = Counter("lobenode_objects_received", "C-STORE requests.", ["outcome"])
ASSOCIATIONS_REJECTED = Counter("lobenode_associations_rejected", "Callers turned away.")
DELIVERIES = Counter("lobenode_deliveries", "Tries to send an object.", ["destination", "outcome"])
ANALYSIS_SECONDS = Histogram(
    "lobenode_analysis_seconds", "Time for one analysis.", buckets=(2, 5, 10, 20, 60, 180, 600)
)
