"""Records what undo needs: which turn changed which file, the contents before and after, and a trash.

A `Baseline` holds what a folder (a "place") contained at its last scan. A `CommandWindow` is open while an agent's
command runs, and the changes that a scan finds meanwhile are attributed to that turn. The `Tracker` connects the two.
`planner` works out what an undo would do, and `move` carries that out atomically.

Everything here blocks, so callers use a thread. They must also hold the lock on the folders that they work in.
"""
