"""The control tasks and games that policies are evolved for."""
