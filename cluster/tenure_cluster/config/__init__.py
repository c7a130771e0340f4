"""A node's configuration.

`sources` reads settings from the environment and from TOML. `policy` and `formation` are the parts
of them that the node's logic uses, and `data_dir` records those that can never change. `placement`
says which nodes hold which shard today, and `placement_file` keeps it.
"""
