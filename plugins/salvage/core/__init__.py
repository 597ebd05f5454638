"""What every stage shares: tables, the mask, time, row keys, storage and compiled loops."""
