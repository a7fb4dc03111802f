"""An index for each kind of rows or metric that `dense` cannot serve. `method` chooses."""
