"""Figures, charts, payloads and tables, made ready for a template."""
