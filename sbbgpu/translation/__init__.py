"""Python functions and expression trees, translated into instructions."""
