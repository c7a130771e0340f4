"""A replica's files. Each line imports only the lines below it:

directory   the replica's directory: creating it, installing a snapshot, setting files aside
journal     the Raft log and hard state, with the newest entries cached
segments    the journal's files, as one sequence of frames
marks       where in those files an entry is
segment     the bytes of one such file
disk        the system calls
"""
