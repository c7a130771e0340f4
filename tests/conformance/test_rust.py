"""The Rust crate's own tests that need a node: drops, very short timeouts, several runtimes."""

from tenure_cluster.local import LocalCluster
from tests.conformance.languages import rust


def test_the_tests_of_the_crate_pass_against_a_node(tmp_path):
    with LocalCluster(tmp_path, nodes=1) as node:
        arguments = ["--locked", "--workspace", "--test=with_a_node", "--", "--ignored"]
        output = rust.cargo(rust.LANGUAGE.source, "test", *arguments, TENURE_ADDRESS=node.address)

    assert "a_dropped_message_is_retried ... ok" in output
