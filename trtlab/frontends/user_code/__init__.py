"""Getting users' functions into workers and into exported tests. Any front end may use this."""
