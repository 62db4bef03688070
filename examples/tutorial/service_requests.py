"""What one request to the service is, for `tokstress check --requests`."""


def request_count(service, text):
    return service.count(text)


def request_preview(service, text):
    return service.preview(text)


def request_stream(service, text):
    yield from service.stream(text)
