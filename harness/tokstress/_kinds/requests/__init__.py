"""Any subject for which the user has written a file of requests."""
