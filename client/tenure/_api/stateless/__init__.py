"""Reading, settling and publishing again, for a caller that keeps no client between requests.

A client remembers its cursors, its leases and its session. A caller of the gateway may reach
another process each time, so it carries what is needed: a bookmark, the start of a page, a lease
token, or the ids of its records.
"""
