"""From a user's table to the rows that networks read."""
