"""A module-level blocking client, used before gunicorn forks its workers or patches them."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import tenure
from tests.waiting import PATIENCE

SITE = """
import os
import tenure

queue = tenure.Client()
queue.publish("hits", "loaded", id="once")

def app(environ, start_response):
    queue.publish("hits", environ["PATH_INFO"], key=str(os.getpid()))
    start_response("204 No Content", [("pid", str(os.getpid()))])
    return []
"""


@pytest.mark.parametrize(
    "options",
    [["--preload"], ["--preload", "--worker-class=gevent"], ["--worker-class=gevent"]],
    ids=" ".join,
)
def test_workers_and_their_replacements_all_publish(options, tenure_server, tmp_path):
    (tmp_path / "shop.py").write_text(SITE)
    paths, pids = [], set()
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "gunicorn", "shop:app", "--workers=2", *options]
        command += ["--max-requests=10", f"--bind=fd://{listener.fileno()}", "--no-control-socket"]
        gunicorn = subprocess.Popen(command, cwd=tmp_path, stderr=log, pass_fds=[listener.fileno()])
        site = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with (
                httpx.Client(base_url=site, timeout=PATIENCE, trust_env=False) as http,
                ThreadPoolExecutor(4) as pool,
            ):
                while len(pids) < 4:
                    paths += [f"/{len(paths) + number}" for number in range(10)]
                    pids |= {reply.headers["pid"] for reply in pool.map(http.get, paths[-10:])}
        finally:
            gunicorn.terminate()
            gunicorn.wait(2 * PATIENCE)
    with tenure.Client() as client:
        loaded, *hits = client.replay("hits")
    assert loaded.text == "loaded"
    assert sorted(hit.text for hit in hits) == sorted(paths)
    assert {hit.key for hit in hits} == pids
    assert gunicorn.returncode == 0
    assert [
        line for line in (tmp_path / "log").read_text().splitlines() if "[INFO]" not in line
    ] == []
