"""Python runs this as it starts under `lmcache run`, which puts this folder on PYTHONPATH."""

import os
import sys


def _hook(here):  # type: (str) -> None
    package = type(sys)("_lmcache_hooks")
    package.__path__ = [os.path.join(os.path.dirname(here), "hooks")]
    sys.modules[package.__name__] = package
    __import__("_lmcache_hooks.startup", fromlist=["start"]).start()


def _run_the_users_own():  # type: () -> None
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
try:
    # An older Python is left with the base-URL variables.
    if sys.version_info >= (3, 8) and "LMCACHE_RUN" in os.environ:
        _hook(_here)
finally:
    _run_the_users_own()
