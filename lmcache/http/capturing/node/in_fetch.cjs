// The hook in Node's fetch, and in that of the undici package.
"use strict";

const WITHOUT_BODY = [204, 205, 304];

exports.fetch = function fetch(run, library, original, input, init) {
  const method = String(init?.method ?? input?.method ?? "GET");
  const wanted = run.wants(method, input?.url ?? input);
  return wanted ? caught(run, library, original, input, init, wanted) : original(input, init);
};

async function caught(run, { Request, Response }, original, input, init, wanted) {
  const request = new Request(input, init);
  const body = wanted === "body" ? Buffer.from(await request.arrayBuffer()) : undefined;
  // The request keeps the client's dispatcher, and so its certificates and proxy.
  const resend = (changes) => original(request, { dispatcher: init?.dispatcher, ...changes });

  async function send(live) {
    const response = await resend({
      headers: live.headers.filter(([name]) => !/^(host|content-length)$/i.test(name)),
      body: request.body && live.body,
      signal: live.signal,
    });
    const dropped = response.headers.has("content-encoding") // It has been decompressed.
      ? /^(content-encoding|content-length|transfer-encoding)$/
      : /^transfer-encoding$/;
    const headers = [...response.headers].filter(([name]) => !dropped.test(name));
    return { status: response.status, headers, body: response.body ?? [] };
  }

  const call = { method: request.method, url: request.url, headers: [...request.headers], body };
  const reply = await run.answer(call, send, request.signal);
  if (!reply) return resend(request.bodyUsed ? { body } : {});
  const stream = new ReadableStream({
    type: "bytes",
    async pull(controller) {
      const chunk = await reply.read();
      if (chunk) return controller.enqueue(new Uint8Array(chunk));
      controller.close();
      controller.byobRequest?.respond(0);
    },
    cancel: reply.close,
  });
  const hasBody = !WITHOUT_BODY.includes(reply.status);
  if (!hasBody) reply.close();
  const response = new Response(hasBody ? stream : null, {
    status: reply.status,
    statusText: require("http").STATUS_CODES[reply.status],
    headers: reply.headers,
  });
  // A request's signal follows the caller's only for as long as the request is held.
  requests.set(stream, request);
  return Object.defineProperty(response, "url", { value: request.url });
}

const requests = new WeakMap();
