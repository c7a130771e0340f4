"""The benchmark: `./run python -m tests.bench --help`. It needs Linux.

`rows` says what is run and `claims` what the figures must show. `schedule` gives the systems their
turns, `trial` times one load, and `systems` starts and drives each broker.
"""
