"""Surveys, scan files, site exports and model directories."""
