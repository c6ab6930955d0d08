"""The records that every part shares: tasks, workloads, events, the journal and errors."""
