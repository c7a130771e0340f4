"""A module-level blocking client, used before gunicorn forks its workers."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

import tenure
from tests.waiting import PATIENCE

SITE = """
import os
import tenure

queue = tenure.Client()
queue.publish("hits", "preloaded")

def app(environ, start_response):
    queue.publish("hits", environ["PATH_INFO"], key=str(os.getpid()))
    start_response("204 No Content", [])
    return []
"""


def test_preloaded_workers_and_their_replacements_all_publish(tenure_server, tmp_path):
    (tmp_path / "shop.py").write_text(SITE)
    paths = [f"/{number}" for number in range(55)]
    with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "gunicorn", "shop:app", "--preload", "--workers=2"]
        command += ["--max-requests=10", f"--bind=fd://{listener.fileno()}", "--no-control-socket"]
        gunicorn = subprocess.Popen(command, cwd=tmp_path, stderr=log, pass_fds=[listener.fileno()])
        site = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with (
                httpx.Client(base_url=site, timeout=PATIENCE, trust_env=False) as http,
                ThreadPoolExecutor(4) as pool,
            ):
                assert {reply.status_code for reply in pool.map(http.get, paths)} == {204}
        finally:
            gunicorn.terminate()
            gunicorn.wait(2 * PATIENCE)
    with tenure.Client() as client:
        preloaded, *hits = client.replay("hits")
    assert preloaded.text == "preloaded"
    assert sorted(hit.text for hit in hits) == sorted(paths)
    assert len({hit.key for hit in hits}) >= 6
    assert gunicorn.returncode == 0
    assert [
        line for line in (tmp_path / "log").read_text().splitlines() if "[INFO]" not in line
    ] == []
