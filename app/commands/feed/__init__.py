"""How commands read a feed, and run the pipeline over it."""
