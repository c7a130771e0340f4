"""What SQLAlchemy's and Django's transactional outboxes share: the rows, the SQL and the relay.

It has nothing to do with a shard's outbox, in which hand-ons wait.
"""
