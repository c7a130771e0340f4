"""`tenure-server demo traffic`: the background jobs of a small shop, to look at on the dashboard.

`storefront` publishes jobs and `workers` runs them, both through the public API alone. `streams`
declares and removes what they use, and `command` runs it all for a bounded time.
"""

from tenure_cluster.demos.traffic.command import clean, run

__all__ = ["clean", "run"]
