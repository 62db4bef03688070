import os


def is_lazy():
    return os.getenv("PT_HPU_LAZY_MODE", "1") != "0"
