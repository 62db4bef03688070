"""These services go wrong only over a whole request.

Each module is also the requests file for its services.
"""
