"""The hooks in Python's HTTP libraries, for `capture` and for programs under `lmcache run`.

Such a program may have no lmcache, and a Python as old as 3.8: it loads this folder under another
name. So all here imports only the standard library, and its neighbours by relative names. Every
process pays for what `patches` and `environment` import, so they import next to nothing.
"""
