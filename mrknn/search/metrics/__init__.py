"""What a distance is. Start at `named`; `formulas` has the arithmetic that decides a result."""
