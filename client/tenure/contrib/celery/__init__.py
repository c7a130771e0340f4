"""Tenure as Celery's broker.

    Celery(broker="tenure://localhost:7401", broker_transport="tenure.contrib.celery:Transport")

Celery speaks to its broker through kombu, in the terms of AMQP. Each module imports only those
below it:

    _transport          a connection: its channels, and waiting for their messages
    _channel            the AMQP methods that kombu calls
    _broker             what a process's connections share, and the routing of a publish
    _work_queues        a queue as a stream with a group
    _temporary_queues   a queue that lives in one process, and is fed from shared streams
    _bindings           which queues are bound to which exchanges
    _timing             a task's `eta` and `expires`, as a record's delay and expiry
    _acks               acknowledgements in batches
    _deliveries         what a consumer hands to its channel
    _envelope           a message as a record's payload
    _settings, _names, _errors
"""

from tenure.contrib.celery._transport import Transport

__all__ = ["Transport"]
