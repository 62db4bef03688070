"""A program for `watch`: `python threaded.py CLASS THREADS` serves requests with a class of `new_app`."""

import sys
import threading

import new_app

TEXT = "the boats come back before the rain"
encoder, count = getattr(new_app, sys.argv[1])(), int(sys.argv[2])
together = threading.Barrier(max(count, 1))


def serve(max_length):
    for _ in range(10):
        together.wait()
        encoder.encode(TEXT, max_length)


for number in range(count):
    threading.Thread(target=serve, args=[4 + number]).start()
