"""Linear programs: operators, encoding, text form and lowering."""
