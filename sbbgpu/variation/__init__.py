"""Random numbers and edits to programs, for both learners."""
