"""From the files' tables to the one ingested table, step by step."""
