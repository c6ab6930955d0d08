"""What loops carry from trip to trip, and their many spellings as counted loops."""
