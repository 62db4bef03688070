"""From scenarios to a report: runs plans, judges histories, shrinks and explains failures."""
