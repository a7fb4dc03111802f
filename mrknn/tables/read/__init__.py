"""From files to raw batches of cells. Start at `formats`; `files` finds them."""
