"""What teams are evolved to do."""
