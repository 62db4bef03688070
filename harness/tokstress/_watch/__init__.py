"""`tokstress watch`: finding races in a program that is left as it is.

`startup/` goes on the program's import path, and writes down what it sees. The rest turns that into a report.
"""
