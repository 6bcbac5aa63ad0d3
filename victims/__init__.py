"""Victim models, one a file."""
