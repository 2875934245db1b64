"""Each row given its nearest neighbours."""
