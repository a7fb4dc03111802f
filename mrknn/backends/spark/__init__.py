"""Native PySpark: `backend` runs the RDDs of `jobs` on a `session`, and executors run `tasks`."""
