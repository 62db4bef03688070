def is_available():
    return True


def get_device_name():
    return "a stand-in for Gaudi"


def synchronize():
    pass
