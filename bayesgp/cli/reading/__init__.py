"""Users' files as tables. Errors name the option that settles them."""
