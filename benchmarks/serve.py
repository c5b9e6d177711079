"""The HTTP API under load, against the same model on a folder.

    python benchmarks/serve.py MODEL [--images 128] [--soak-model MODEL]

One server on loopback, in a process of its own. Every image has another size, so each verdict shows whose it is.

1. Throughput: the images are judged as a folder, and then sent one to a request by 32 clients.
2. Overload: for ten seconds requests arrive at ten times that rate. Then one more is sent.
3. Memory: 2,000 requests, with the server's resident memory read after 200 and after 2,000. To keep this short on a
   CPU, `--soak-model` may name a smaller model.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
from measure import picture

import sofake

CLIENTS = 32
QUEUE_SIZE = 32


@contextlib.asynccontextmanager
async def server(model):
    command = [sys.executable, "-m", "sofake", "serve", "--api-only", "--model", model, "--queue-size", str(QUEUE_SIZE)]
    with tempfile.NamedTemporaryFile("w+") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while "Serving at" not in Path(log.name).read_text():
                if process.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                await asyncio.sleep(0.2)
            address = Path(log.name).read_text().partition("Serving at ")[2].split()[0]
            limits = httpx2.Limits(max_connections=None, max_keepalive_connections=CLIENTS)
            async with httpx2.AsyncClient(base_url=address, timeout=300, limits=limits) as client:
                yield client
        finally:
            process.terminate()


async def send(client, file):
    return await client.post("/v1/detect", files={"file": (file.name, file.read_bytes())})


async def from_many_clients(client, files):
    """The verdicts in the files' order, and the seconds that they took."""
    slots = asyncio.Semaphore(CLIENTS)

    async def ask(file):
        async with slots:
            [verdict] = (await send(client, file)).raise_for_status().json()["verdicts"]
            return verdict

    start = time.perf_counter()
    verdicts = await asyncio.gather(*map(ask, files))
    return verdicts, time.perf_counter() - start


def count_mixed_up(served, wanted):
    """How many answers are nearer to another image's scores than to their own image's."""

    def gap(ours, theirs):
        return sum(abs(ours["scores"][label] - score) for label, score in theirs["scores"].items())

    pairs = zip(served, wanted, strict=True)
    return sum(gap(answer, own) > min(gap(answer, other) for other in wanted) for answer, own in pairs)


async def overload(client, files, rate):
    async def timed_send(number):
        await asyncio.sleep(number / rate)
        start = time.perf_counter()
        response = await send(client, files[number % len(files)])
        return response.status_code, time.perf_counter() - start

    answers = await asyncio.gather(*map(timed_send, range(round(10 * rate))))
    refused = [seconds for status, seconds in answers if status == 429]
    judged = [seconds for status, seconds in answers if status == 200]
    after, seconds = await timed_send(0)
    print(
        f"overload: {len(judged)} judged, {len(refused)} refused, {len(answers) - len(judged) - len(refused)} other; "
        f"median refusal {statistics.median(refused) * 1000:.0f} ms, median verdict {statistics.median(judged):.1f} s; "
        f"afterwards {after} in {seconds:.2f} s"
    )


async def resident_megabytes(client):
    lines = (await client.get("/metrics")).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_resident_memory_bytes")) / 1e6


async def run(arguments, folder):
    files = [folder / f"{number:04}.jpg" for number in range(arguments.images)]
    for number, file in enumerate(files):
        picture(number, (640 + number, 480)).save(file, quality=90)
    detector = sofake.load_detector(arguments.model)
    detector(files[:8])
    start = time.perf_counter()
    wanted = list(sofake.detect(folder, model=detector))
    folder_rate = len(files) / (time.perf_counter() - start)
    async with server(arguments.model) as client:
        await from_many_clients(client, files[:8])
        served, seconds = await from_many_clients(client, files)
        rate = len(files) / seconds
        print(
            f"folder {folder_rate:.2f} images a second, {CLIENTS} clients {rate:.2f}, ratio {rate / folder_rate:.2f}; "
            f"{len(served)} of {len(files)} answered, {count_mixed_up(served, wanted)} with another's verdict",
            flush=True,
        )
        await overload(client, files, 10 * rate)
    async with server(arguments.soak_model or arguments.model) as client:
        requests = [files[number % len(files)] for number in range(2000)]
        await from_many_clients(client, requests[:200])
        early = await resident_megabytes(client)
        await from_many_clients(client, requests[200:])
        late = await resident_megabytes(client)
        print(f"memory: {early:.0f} MB after 200 requests, {late:.0f} MB after 2,000, ratio {late / early:.2f}")


def main():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the server's command does, so that both sides have it
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="one that gives scores")
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--soak-model")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(parser.parse_args(), Path(folder)))


if __name__ == "__main__":
    main()
