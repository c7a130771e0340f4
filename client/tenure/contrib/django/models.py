"""The table of the transactional outbox. It has the columns of the one for SQLAlchemy."""

from django.db import models

from tenure.contrib._outbox import rows, table


class OutboxRow(models.Model):
    """A record that waits for a relay. Add one through `tenure.contrib.django.outbox`."""

    id = models.BigAutoField(primary_key=True)
    version = models.SmallIntegerField()
    stream = models.CharField(max_length=rows.MAX_STREAM_LENGTH)
    enqueued_at_ms = models.BigIntegerField()
    holder = models.CharField(max_length=rows.HOLDER_LENGTH, null=True)
    held_until_ms = models.BigIntegerField(db_default=0)
    failures = models.IntegerField(db_default=0)
    parked = models.BooleanField(db_default=False)
    error = models.TextField(null=True)
    options = models.TextField()
    payload = models.BinaryField()

    class Meta:
        db_table = rows.TABLE
        indexes = (models.Index(fields=table.INDEXED_COLUMNS, name=f"{rows.TABLE}_next"),)

    def __str__(self) -> str:
        return f"row {self.id} for {self.stream}"
