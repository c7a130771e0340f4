"""Creates the table of the transactional outbox."""

from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("version", models.SmallIntegerField()),
                ("stream", models.CharField(max_length=200)),
                ("enqueued_at_ms", models.BigIntegerField()),
                ("holder", models.CharField(max_length=32, null=True)),
                ("held_until_ms", models.BigIntegerField(db_default=0)),
                ("failures", models.IntegerField(db_default=0)),
                ("parked", models.BooleanField(db_default=False)),
                ("error", models.TextField(null=True)),
                ("options", models.TextField()),
                ("payload", models.BinaryField()),
            ],
            options={
                "db_table": "tenure_outbox",
                "indexes": [
                    models.Index(fields=["parked", "stream", "id"], name="tenure_outbox_next")
                ],
            },
        ),
    )
