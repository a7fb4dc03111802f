"""From parsed chunks to the rows that are searched. Start at `encoder`."""
