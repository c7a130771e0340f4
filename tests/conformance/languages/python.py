"""The Python client, which needs no build. Its packaging and its samples have tests elsewhere."""

import sys

from tests.conformance.language import ROOT, Knockout, Language


def build_driver(source, out, *, optimized):
    (out / "tenure").symlink_to(source)
    driver = ROOT / "tests/conformance/python_driver.py"
    return ["env", f"PYTHONPATH={out}", sys.executable, "-P", str(driver)]


LANGUAGE = Language(
    name="python",
    source=ROOT / "client/tenure",
    over_http=False,
    build_driver=build_driver,
    knockouts={
        "redirects": Knockout(
            "_core/net/leaders.py",
            "self._leaders[shard] = _Leader(node, term)",
            "self._leaders[shard] = _Leader(next(iter(self.endpoints.values())).node, term)",
        ),
        "renewal": Knockout(
            "_core/consume/lease_window.py",
            "lease.timer = self._scheduler.at(due, partial(self._renew, lease))",
            "pass",
        ),
    },
)
