"""MapReduce jobs through mrjob: in this process, in subprocesses, or on Hadoop.

| Module | Its job |
|---|---|
| `backend` | Stages the input, runs a job and reads its answer |
| `jobs` | The mappers, combiner and reducer, which run in the tasks |
| `launcher` | The script that starts a task, or says why the node cannot |
| `stages` | What a chain of jobs is made of |
| `records` | The lines that pass between them |
| `runner` | What the backend asks of any runner |
| `inline`, `local`, `streaming` | mrjob's runners, adapted for use inside a library |

Every task imports this package, so it imports nothing itself.
"""
