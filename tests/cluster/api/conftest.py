import pytest

from tests.cluster.vitals import running


@pytest.fixture
def alone(tmp_path):
    """A node with one shard, in a process of its own."""
    with running(tmp_path, nodes=1, options=["--shards=1"]) as cluster:
        yield cluster
        cluster.check_running()
