"""A block for each group, and a few features for what the groups share."""
