"""SGLang imports its native kernels even where it runs on plain torch. None of them may be called."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return absent
