"""The commands that make certificates and tokens."""

from tests.commands import tenure_server


def test_the_key_of_an_authority_is_never_replaced(tmp_path):
    assert tenure_server("init-security", tmp_path).status == 0
    key = (tmp_path / "ca.key").read_bytes()
    (tmp_path / "common").rename(tmp_path / "moved")
    assert "ca.pem is missing" in tenure_server("init-security", tmp_path).complaint()
    assert (tmp_path / "ca.key").read_bytes() == key
