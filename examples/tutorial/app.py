"""A FastAPI server with one TextService. FastAPI runs these functions on a pool of threads."""

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from service import TextService

api = FastAPI()
service = TextService()


@api.get("/count")
def count(text: str) -> int:
    return service.count(text)


@api.get("/preview")
def preview(text: str) -> str:
    return service.preview(text)


@api.get("/stream")
def stream(text: str) -> StreamingResponse:
    return StreamingResponse(service.stream(text), media_type="text/plain")
