"""What a distance is. Start at `definitions`, which has every metric; `named` looks them up."""
