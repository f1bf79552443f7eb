"""`lmcache view`: pages over runs and entries, read through `lmcache.manage`. See docs/view.md."""

from lmcache.support.extras import missing_extra

try:
    import jinja2  # noqa: F401
    import starlette  # noqa: F401
    import uvicorn  # noqa: F401
except ImportError:
    raise missing_extra("view", "lmcache view") from None
