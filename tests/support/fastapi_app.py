"""An app on a stack that is not ours: FastAPI, uvicorn and prometheus-fastapi-instrumentator, all with their defaults.

It runs in a pod. Each request holds one of two database connections for about 80 ms, so a pod serves 25 a second.
"""

import asyncio
import random

from fastapi import FastAPI
from prometheus_fastapi_instrumentator import Instrumentator

app = FastAPI()
connections = asyncio.Semaphore(2)
Instrumentator().instrument(app).expose(app)


@app.get("/")
async def orders():
    async with connections:
        await asyncio.sleep(random.uniform(0.04, 0.12))
    return {"orders": []}


@app.get("/healthz")
async def healthz():
    return "ok"
