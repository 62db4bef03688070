from types import SimpleNamespace


def metric_global(_):
    return SimpleNamespace(stats=lambda: [("TotalNumber", 0)])
