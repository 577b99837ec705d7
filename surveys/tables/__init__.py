"""Parsing of CSV and XLSX tables into frames and shots."""
