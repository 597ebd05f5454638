"""Finding what a source holds: listing files, fingerprints, queries and table formats."""
