"""An embedding service on Ray Serve, with replicas, batching, metrics and a report of all replicas.

    POST /embed    {"text": "..."} gives a unit vector
    GET  /metrics  every replica's metrics, for Prometheus
    GET  /report   every replica's latest Runs in one report; ?format=html or json

On a cluster: serve run service:build replicas=8. On one machine: python local.py.
"""

import asyncio
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import onnxruntime as ort
from fastapi import Body, FastAPI
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from huggingface_hub import hf_hub_download
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from pydantic import BaseModel, ConfigDict, PositiveInt
from ray import serve
from ray.serve.handle import DeploymentHandle
from tokenizers import Tokenizer

import onnxruntime_ep_strobe as strobe

MAX_BATCH = 8
MAX_TOKENS = 128


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    # A repository on Hugging Face, or the path of a tokenizer.json.
    tokenizer: str = "Xenova/all-MiniLM-L6-v2"
    device: str = "cpu"
    replicas: PositiveInt = 2
    threads: PositiveInt = 1


class Embedder:
    def __init__(self, settings: Settings) -> None:
        file = settings.tokenizer
        self.tokenizer = Tokenizer.from_file(
            file if Path(file).is_file() else hf_hub_download(file, "tokenizer.json")
        )
        self.tokenizer.enable_padding(pad_to_multiple_of=16)
        self.tokenizer.enable_truncation(MAX_TOKENS)
        options = ort.SessionOptions()
        options.intra_op_num_threads = settings.threads
        self.session = strobe.session(
            settings.model, settings.device, sess_options=options, strict=True
        )
        # Ray sends a replica nothing until this returns. Two sizes make a plan for all others.
        sizes = [(1, 16), (1, MAX_TOKENS), (2, 32), (MAX_BATCH, 16)]
        strobe.warm_up(self.session, [{"batch_size": b, "sequence_length": n} for b, n in sizes])
        self.collector = strobe.Collector(self.session, last_runs=200)
        self.name = serve.get_replica_context().replica_id.unique_id

    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0.005)
    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await asyncio.to_thread(self.run, texts)

    def run(self, texts: list[str]) -> list[list[float]]:
        encoded = self.tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self.session.run(None, feeds)[0] * mask[..., None]).sum(axis=1)
        return [(row / np.linalg.norm(row)).tolist() for row in sums]

    async def metrics(self) -> tuple[str, list[Metric]]:
        return self.name, await asyncio.to_thread(self.collector.collect)

    async def trace(self) -> tuple[str, bytes]:
        return self.name, await asyncio.to_thread(self.collector.recording.to_bytes)


api = FastAPI()


@serve.ingress(api)
class Front:
    def __init__(self, embedders: DeploymentHandle[Embedder]) -> None:
        self.embedders = embedders

    async def from_every_replica(self, method: str) -> dict[str, Any]:
        return dict(await self.embedders.broadcast(method).results_async())

    @api.post("/embed")
    async def embed(self, text: Annotated[str, Body(embed=True, max_length=10_000)]) -> Response:
        return JSONResponse(await self.embedders.embed.remote(text))

    @api.get("/metrics")
    async def metrics(self) -> Response:
        merged = strobe.merge_metrics(await self.from_every_replica("metrics"))
        return Response(generate_latest(merged), media_type=CONTENT_TYPE_LATEST)

    @api.get("/report")
    async def report(self, format: Literal["text", "html", "json"] = "text") -> Response:
        traces = await self.from_every_replica("trace")
        try:
            report = await asyncio.to_thread(strobe.report, traces)
        except strobe.StrobeError as error:  # No replica has had a request yet.
            return PlainTextResponse(f"{error}\n", 409)
        if format == "json":
            return JSONResponse(report.to_dict())
        return (
            HTMLResponse(report.to_html()) if format == "html" else PlainTextResponse(str(report))
        )


def build(settings: Settings) -> serve.Application:
    embedders = serve.deployment(
        Embedder,
        num_replicas=settings.replicas,
        max_ongoing_requests=2 * MAX_BATCH,
        ray_actor_options={"num_cpus": settings.threads, "num_gpus": int(settings.device != "cpu")},
    )
    front = serve.deployment(Front, max_ongoing_requests=1000, ray_actor_options={"num_cpus": 0})
    return front.bind(embedders.bind(settings))
