"""The web notebook: opening a long session, paging a large frame, and many people at once.

It starts real servers, and opens the page in the Chromium on PATH.
"""

import asyncio
import contextlib
import multiprocessing
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
from measuring import duration, interleaved, main, run, timed, times, verdict
from playwright.sync_api import sync_playwright

from stepwell import ScriptedModel, Session, open_store
from stepwell.serve.web.access import Credentials
from stepwell.serve.web.pool import SessionPool
from stepwell.serve.web.server import WebServer, listen
from stepwell.serve.web.web_app import create_app

TOKEN = "benchmark"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FRAME = """
import numpy as np
import pandas as pd
rng = np.random.default_rng(0)
regions = pd.array(list("NESW"), "str").take(rng.integers(4, size={rows}))
frame_{rows} = pd.DataFrame(dict(id=np.arange({rows}), price=rng.random({rows}), region=regions))
"""


async def total_of_orders(request):
    await asyncio.sleep(0.2)
    return "```python\nsubmit(int(orders.qty.sum()) * factor)\n```"


def serve(store, ports):
    listener, arguments = listen(0), {"model": ScriptedModel(total_of_orders)}
    pool = SessionPool(open_store(store), lambda _: arguments, most_workers=32, idle_seconds=300)
    WebServer(create_app(pool, Credentials(TOKEN), 100), lambda: ports.put(listener.getsockname()[1])).run([listener])


@contextlib.contextmanager
def server(store):
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    process = context.Process(target=serve, args=(store, ports))
    process.start()
    try:
        address, headers = f"http://127.0.0.1:{ports.get(timeout=120)}", {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=address, headers=headers, timeout=600) as client:
            yield client
    finally:
        process.terminate()
        process.join()


def post(client, path, body=None, **options):
    return client.post(path, json=body, **options).raise_for_status().json()


def new_session(client):
    return f"/api/sessions/{post(client, '/api/sessions')['id']}"


def forks_of_a_session(store, cells, copies):
    """Each fork is opened once, so that the server has never read the session that is timed."""
    with Session(ScriptedModel(["```python\nsubmit(value_0)\n```"]), store=store) as session:
        for number in range(cells):
            if number == cells - 5:
                session.ask("What is the first value?")
            run(session, f"value_{number % 50} = {number} * 2\nprint('cell', {number})")
        ids = []
        for _ in range(copies):
            with session.fork() as fork:
                ids.append(fork.id)
        return ids


def opening(folder, quick):
    long, rounds = (100, 1) if quick else (2000, 5)
    sessions = {cells: forks_of_a_session(folder, cells, rounds + 1) for cells in (20, long)}
    with server(folder) as client, sync_playwright() as driver:
        tabs = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_context()

        def open_one(cells):
            with contextlib.closing(tabs.new_page()) as page:
                started = time.perf_counter()
                page.goto(f"{client.base_url}/?token={TOKEN}#/session/{sessions[cells].pop()}")
                shown = "text => [...document.querySelectorAll('.output')].some(box => box.innerText.trim() === text)"
                page.wait_for_function(shown, arg=f"cell {cells - 1}", timeout=120_000)
                return time.perf_counter() - started

        samplers = {cells: lambda cells=cells: open_one(cells) for cells in sessions}
        interleaved(samplers, 1)
        took = interleaved(samplers, rounds)
    ratio = took[long] / took[20]
    what = f"Opening a session in Chromium, until its last cell shows: {long:,} cells against 20"
    yield what, duration(took[long]), duration(took[20]), times(ratio), "2x", verdict(ratio <= 2)


def paging(folder, quick):
    large = 100_000 if quick else 10_000_000
    with server(folder) as client:
        session = new_session(client)
        for rows in (1000, large):
            assert post(client, f"{session}/run", {"code": FRAME.format(rows=rows)})["ok"]
        pages = count()

        def page(rows, choice):
            start = next(pages) * 7919 % (rows // 8)
            found = post(client, f"{session}/variables/frame_{rows}/rows", {"start": start, **choice})
            assert len(found["rows"]) == 100 and (choice or found["rows"][0]["id"] == start)

        chosen = {"sort": [{"column": "price"}], "where": [{"column": "region", "test": "=", "value": "W"}]}
        page(1000, {})
        plain = interleaved({rows: lambda rows=rows: timed(page, rows, {}) for rows in (1000, large)}, 15)
        first, later = {}, {}
        for rows in (1000, large):
            first[rows] = timed(page, rows, chosen)
            later |= interleaved({rows: lambda rows=rows: timed(page, rows, chosen)}, 15)
    for what, took in (
        (f"A page of 100 rows over HTTP: {large:,} rows against 1,000", plain),
        ("A later page, filtered and sorted", later),
    ):
        ratio = took[large] / took[1000]
        yield what, duration(took[large]), duration(took[1000]), times(ratio), "3x", verdict(ratio <= 3)
    ratio = first[large] / first[1000]
    yield "The first page, which filters and sorts", duration(first[large]), duration(first[1000]), times(ratio), "", ""


def people(folder, quick):
    crowd = 4 if quick else 30

    def person(number):
        """Whether this person got their own answer, rows and events."""
        session = new_session(client)
        post(client, f"{session}/inputs", files={"files": ("orders.csv", f"item,qty\na,{number}\nb,1000\n")})
        post(client, f"{session}/run", {"code": f"factor = {number}"})
        answer = post(client, f"{session}/ask", {"prompt": "The total?", "output": {"type": "integer"}})
        rows = post(client, f"{session}/variables/orders/rows", {"count": 1})["rows"]
        events = client.get(f"{session}/events?follow=false").text
        right = (number + 1000) * number
        return answer["value"] == right and rows == [{"item": "a", "qty": number}] and f'"value": {right}}}' in events

    with server(folder) as client, ThreadPoolExecutor(crowd) as threads:
        person(0)
        alone, started = timed(person, 0), time.perf_counter()
        correct = sum(threads.map(person, range(1, crowd + 1)))
        together = time.perf_counter() - started
    what = f"{crowd} people at once against one: each uploads, runs a cell, asks and reads"
    outcome = f"{correct} of {crowd} correct"
    yield what, duration(together), duration(alone), outcome, "all", verdict(correct == crowd)


if __name__ == "__main__":
    header = ("What", "Large", "Small", "Result", "Target", "")
    main(__doc__, header, {"opening": opening, "paging": paging, "people": people}, ("fastapi", "playwright"))
