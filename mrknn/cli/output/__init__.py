"""What the command gives back: `results` for each row, and a `tally` that becomes the `report`."""
