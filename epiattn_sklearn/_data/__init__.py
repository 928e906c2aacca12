"""Reading what users bring: tables, targets, weights and sequences."""
