"""Populations, variation, selection and levels."""
