"""From targets and options to reports."""
