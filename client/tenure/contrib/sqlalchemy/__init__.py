"""The transactional outbox for SQLAlchemy: jobs that commit, or roll back, with your data."""

from tenure.contrib.sqlalchemy._outbox import Outbox

__all__ = ["Outbox"]
