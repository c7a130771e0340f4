"""The table's definition. It has the columns of Django's, in only types that Alembic can write."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tenure.contrib._outbox import rows, table


def define(metadata: sa.MetaData, name: str, schema: str | None) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        # SQLite numbers the rows only if the key's type is spelled INTEGER.
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("version", sa.SmallInteger, nullable=False),
        sa.Column("stream", sa.String(rows.MAX_STREAM_LENGTH), nullable=False),
        sa.Column("enqueued_at_ms", sa.BigInteger, nullable=False),
        sa.Column("holder", sa.String(rows.HOLDER_LENGTH)),
        sa.Column("held_until_ms", sa.BigInteger, nullable=False, server_default=sa.text("0")),
        sa.Column("failures", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("parked", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("error", sa.Text),
        sa.Column("options", sa.Text, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
        sa.Index(f"{name}_next", *table.INDEXED_COLUMNS),
        schema=schema,
        sqlite_autoincrement=True,
    )


class NowMs(FunctionElement[int]):
    """The database's time, in milliseconds since 1970."""

    inherit_cache = True


@compiles(NowMs)
def _compile_now_ms(element: NowMs, compiler: SQLCompiler, **options: Any) -> str:
    return table.dialect_named(compiler.dialect.name).now_ms
