"""Building the summary DAG in the background."""
