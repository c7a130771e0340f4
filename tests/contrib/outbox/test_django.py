"""The Django side, in a project with two databases."""

import pytest
import sqlalchemy as sa

from tests.contrib.outbox.databases import PROGRAMS, metadata


@pytest.fixture
def framework():
    return "django"


def test_the_calls_in_a_real_project(database, new_database):
    other = new_database().environment["TENURE_DATABASE_URL"]
    options = ["-p", "no:cacheprovider", "--basetemp=temporary"]

    output = database.run("-m", "pytest", *options, PROGRAMS / "django_checks.py", OTHER_URL=other)

    assert " passed" in output


def test_both_frameworks_make_the_same_table(database, new_database):
    def shape(engine):
        found = sa.inspect(engine)
        columns = found.get_columns("tenure_outbox")
        return (
            {each["name"]: (each["type"].python_type, each["nullable"]) for each in columns},
            [(each["name"], each["column_names"]) for each in found.get_indexes("tenure_outbox")],
        )

    sqlalchemys = new_database(empty=True)
    metadata.create_all(sqlalchemys.engine)

    assert shape(database.engine) == shape(sqlalchemys.engine)
