"""Files and data frames, turned into numeric columns."""
