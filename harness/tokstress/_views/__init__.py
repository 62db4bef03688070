"""Views of a report. Each is drawn from the report alone."""
