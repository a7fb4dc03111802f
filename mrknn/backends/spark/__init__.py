"""Native PySpark: `backend` drives jobs on a `session`, and executors run `tasks`."""
