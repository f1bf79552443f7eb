"""One POST in each library. It knows nothing of lmcache, and is also run as a program.

Each gives the status and then the pieces of the body to `got`. A `timeout` is for reading: an
async client on a busy machine would miss a short one for connecting.
"""

import asyncio
import importlib
import json
import ssl
import sys
from functools import partial

HEADERS = {"content-type": "application/json"}


def _context(ca, cert):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        context.load_verify_locations(ca)
    if cert:
        context.load_cert_chain(cert)
    return context


def _httpx(name, url, body, got, ca=None, cert=None, proxy=None, timeout=30):
    options = {"verify": _context(ca, cert), "proxy": proxy, "timeout": (30, timeout, 30, 30)}
    client = importlib.import_module(name).Client(**options)
    with client, client.stream("POST", url, content=body, headers=HEADERS) as response:
        got(response.status_code)
        for chunk in response.iter_bytes():
            got(chunk)


async def _async_httpx(name, url, body, got, ca=None, cert=None, proxy=None, timeout=30):
    options = {"verify": _context(ca, cert), "proxy": proxy, "timeout": (30, timeout, 30, 30)}
    client = importlib.import_module(name).AsyncClient(**options)
    async with client, client.stream("POST", url, content=body, headers=HEADERS) as response:
        got(response.status_code)
        async for chunk in response.aiter_bytes():
            got(chunk)


def _requests(url, body, got, ca=None, cert=None, proxy=None, timeout=30):
    import requests

    options = {"verify": ca or True, "cert": cert, "timeout": timeout, "stream": True}
    proxies = {"all": proxy} if proxy else {}
    with requests.post(url, body, headers=HEADERS, proxies=proxies, **options) as response:
        got(response.status_code)
        for chunk in response.iter_content(None):
            got(chunk)


async def _aiohttp(url, body, got, ca=None, cert=None, proxy=None, timeout=30):
    import aiohttp

    connector = aiohttp.TCPConnector(ssl=_context(ca, cert))
    limits = aiohttp.ClientTimeout(sock_read=timeout)
    session = aiohttp.ClientSession(connector=connector, timeout=limits)
    async with session, session.post(url, data=body, headers=HEADERS, proxy=proxy) as response:
        got(response.status)
        async for chunk in response.content.iter_any():
            got(chunk)


def _botocore(url, body, got, ca=None, cert=None, proxy=None, timeout=30):
    from botocore.awsrequest import AWSRequest
    from botocore.httpsession import URLLib3Session

    proxies = {"http": proxy, "https": proxy} if proxy else None
    session = URLLib3Session(ca or True, proxies, timeout, client_cert=cert)
    response = session.send(AWSRequest("POST", url, HEADERS, body, stream_output=True).prepare())
    got(response.status_code)
    for chunk in response.raw.stream():
        got(chunk)
    session.close()


def _urllib(url, body, got, ca=None, cert=None, proxy=None, timeout=30):
    from urllib import error, request

    opener = request.build_opener(
        request.HTTPSHandler(context=_context(ca, cert)),
        request.ProxyHandler({"http": proxy, "https": proxy} if proxy else {}),
    )
    try:
        response = opener.open(request.Request(url, body, HEADERS), timeout=timeout)
    except error.HTTPError as refusal:
        response = refusal
    with response:
        got(response.status)
        while chunk := response.read1():
            got(chunk)


AWAITING = {
    "httpx2-async": partial(_async_httpx, "httpx2"),
    "httpx-async": partial(_async_httpx, "httpx"),
    "aiohttp": _aiohttp,
}
BLOCKING = {
    "httpx2": partial(_httpx, "httpx2"),
    "httpx": partial(_httpx, "httpx"),
    "requests": _requests,
    "botocore": _botocore,
    "urllib": _urllib,
}
LIBRARIES = [*BLOCKING, *AWAITING]


def body_for(prompt, **fields):
    turns = [{"role": "user", "content": prompt}]
    return json.dumps({"model": "gpt-4o", "messages": turns, **fields}).encode()


def post(library, url, body, on_chunk=lambda: None, **options):
    """The status and the body."""
    parts = []

    def got(part):
        parts.append(part)
        if len(parts) > 1:
            on_chunk()

    if library in BLOCKING:
        BLOCKING[library](url, body, got, **options)
    else:
        asyncio.run(AWAITING[library](url, body, got, **options))
    return parts[0], b"".join(parts[1:])


if __name__ == "__main__":
    for case in json.loads(sys.argv[1]):
        for library in LIBRARIES:
            options = dict(case)
            asked = body_for(
                f"{library} {options.pop('name')}", stream=options.pop("stream", False)
            )
            try:
                status, text = post(library, body=asked, **options)
                print(json.dumps([library, case["name"], status, text.decode()]))
            except Exception as error:
                print(json.dumps([library, case["name"], "failed", repr(error)]))
