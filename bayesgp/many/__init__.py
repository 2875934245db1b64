"""One fit for each group of a table, on local processes or on any executor."""
