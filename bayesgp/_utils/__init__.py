"""Plumbing that knows nothing of GPs: errors, checks of arguments, threads, memory, files and progress."""
