"""Short ways to lease and to look, for a group named "g"."""


def texts(records):
    return [record.text for record in records]


def lease_all(client, stream):
    """Poll until nothing more is given."""
    leased = []
    while messages := client.poll(stream, "g", limit=1000):
        leased += messages
    return leased


def work_off(client, stream):
    """Lease and complete one at a time, and return the payloads in that order."""
    done = []
    while messages := client.poll(stream, "g"):
        done += texts(messages)
        messages[0].complete()
    return done
