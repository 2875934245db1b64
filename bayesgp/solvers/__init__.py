"""Ways to do the linear algebra: the interface, the choice between them, and one file for each."""
