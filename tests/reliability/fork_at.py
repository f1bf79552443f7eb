"""A program that forks while a thread's first call is at one place, and then calls in the child.

Its arguments are the kind of call, a chat URL, and the place as `module:function`.
"""

import asyncio
import faulthandler
import json
import os
import sys
import threading
import time
import warnings

kind, url, place = sys.argv[1:]
reached, forking = threading.Event(), threading.Event()


def body(prompt):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": prompt}]}


def through_a_role(lm):
    from lmcache import Role, Runtime

    return Runtime({"a": Role(lm, "gpt-4o")}, store="memory:")["a"].complete_sync


def scripted():
    from lmcache.testing import ScriptedLm

    return through_a_role(ScriptedLm(lambda request: "Hi"))


def openai():
    from lmcache.providers import OpenAiLm

    return through_a_role(OpenAiLm(base_url=url.removesuffix("/chat/completions"), api_key="x"))


def sync_client():
    import httpx2

    from lmcache.http import CachingTransport

    client = httpx2.Client(transport=CachingTransport("memory:"))
    return lambda prompt: client.post(url, json=body(prompt)).raise_for_status()


def async_client():
    import httpx2

    from lmcache.http import CachingTransport

    asyncio.get_event_loop_policy()  # It is made under a lock of asyncio's own.
    client = httpx2.AsyncClient(transport=CachingTransport("memory:"))
    return lambda prompt: asyncio.run(client.post(url, json=body(prompt))).raise_for_status()


def urllib():
    from urllib.request import Request, urlopen

    "host".encode("idna")  # urllib's own import at its first call.
    headers = {"content-type": "application/json"}
    return lambda prompt: urlopen(Request(url, json.dumps(body(prompt)).encode(), headers)).read()


def linger_at_the_place(frame, event, _):
    if reached.is_set():
        sys.settrace(None)
    elif f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}" == place:
        reached.set()
        forking.wait()
        time.sleep(0.1)  # A fork that does not wait is over by then.


warnings.simplefilter("ignore", DeprecationWarning)  # Newer Pythons warn of this very fork.
faulthandler.dump_traceback_later(45, exit=True)
call = globals()[kind]()
threading.settrace(linger_at_the_place)
threading.Thread(target=call, args=["the parent's"], daemon=True).start()
reached.wait()
faulthandler.cancel_dump_traceback_later()
os.register_at_fork(before=forking.set)
if child := os.fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
faulthandler.dump_traceback_later(30, exit=True)
call("the child's")
print("answered", flush=True)
os._exit(0)
