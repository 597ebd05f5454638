"""From a published run to a fitted model. Importing this package loads no data library."""
