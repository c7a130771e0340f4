"""A worker whose only given address has stopped answering."""

import contextlib

from tests.relay import Relay

PROGRAM = """
    app = tenure.Worker()

    def hand_over(msg):
        tenure.current_client().publish("done", msg.stream)
        note(msg.stream)

    app.handler("threads", "g")(hand_over)
    app.handler("processes", "g", processes=True, max_jobs=1)(hand_over)
"""


def test_the_clients_of_its_handlers_find_the_nodes_that_it_knows(server, client, project):
    project.write(PROGRAM)
    with contextlib.closing(Relay(server.address)) as between:
        project.start(between.address)
        client.publish("processes", "x")
        project.await_notes(1)

    client.publish("threads", "x")
    client.publish("processes", "x")

    assert sorted(project.await_notes(3)) == ["processes", "processes", "threads"]
    assert len(list(client.replay("done"))) == 3
