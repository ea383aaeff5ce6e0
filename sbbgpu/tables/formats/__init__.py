"""A reader for each file format. All give a `Source`; `detection.py` chooses among them."""
