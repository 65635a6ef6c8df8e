"""From encoded rows to a blend of trained members."""
