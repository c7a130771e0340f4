"""The samples of the how-to page that the tests of the docs cannot run: Django's, and the SQL."""

import re
from pathlib import Path

import pytest

import tenure
from tests.contrib.outbox.databases import on_sqlite, outbox, run_dry, texts
from tests.waiting import until

PAGE = (Path(__file__).parents[3] / "docs/how-to/enqueue-in-a-transaction.md").read_text()
JOBS = """
import tenure

@tenure.Worker().task(stream="welcomes")
def welcome(email: str) -> None: ...
"""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@on_sqlite
@pytest.mark.parametrize("framework", ["django"])
def test_the_sample_for_django(database, client, tenure_server, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/jobs.py").write_text(JOBS)
    [sample] = [block for block in blocks("python") if "django" in block]

    database.start_relay(tenure_server.address)
    database.run("-c", f"import django; django.setup()\n{sample}")

    [job] = until(lambda: texts(client, "welcomes"))
    assert "ada@example.org" in job


def test_the_sql_finds_retries_and_discards_parked_rows(database, client, start_server):
    find, retry, discard = blocks("sql")
    database.add("jobs", bytes(2**20 + 1), bytes(8 * 2**20 + 1))
    with tenure.Client(start_server(max_payload=2**20).address) as strict:
        run_dry(outbox.relay(database.engine, strict, lease=600))
    [(stream, parked, count, _, error)] = database.sql(find)
    assert (stream, parked, count, error.split(":")[0]) == ("jobs", True, 2, "TooLarge")

    database.sql(retry)
    run_dry(outbox.relay(database.engine, client, lease=600))
    assert (len(texts(client, "jobs")), database.count()) == (1, 1)

    database.sql(discard)
    assert database.count() == 0
