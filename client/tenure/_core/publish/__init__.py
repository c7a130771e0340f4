"""Publishing.

`publisher` picks each record's shard and adds it to a batch of `batching`, which the shard's
session sends. `unsent` and `unconfirmed` bound the memory that waiting publishes take.
"""
