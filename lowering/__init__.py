"""Importers, conversions between dialects, kernel generators and the stage table."""
