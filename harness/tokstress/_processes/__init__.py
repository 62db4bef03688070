"""Starting, watching and ending the children in which subjects run."""
