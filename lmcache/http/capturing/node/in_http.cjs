// The hook in Node's http and https. A caught request is given a socket that leads to a server in
// this process, which has no port. A live call is a second request, by the client's own agent.
"use strict";

const http = require("http");
const { Duplex } = require("stream");

const hooked = new WeakSet();
let isSending = false;

// Called as a request is constructed, before it has chosen its agent.
exports.watch = function watch(run, request) {
  const plain = { configurable: true, enumerable: true };
  Object.defineProperty(request, "agent", {
    ...plain,
    set(agent) {
      Object.defineProperty(request, "agent", { ...plain, writable: true, value: agent });
      if (agent && !hooked.has(agent)) hookAgent(run, agent);
    },
  });
};

function hookAgent(run, agent) {
  hooked.add(agent);
  const own = Object.hasOwn(agent, "addRequest") && agent.addRequest;
  agent.addRequest = function addRequest(request, options, ...more) {
    const original = own || Object.getPrototypeOf(agent).addRequest;
    const goAhead = () => asSending(() => original.call(this, request, options, ...more));
    const url = urlOf(request, options);
    const wanted = !isSending && run.wants(request.method, url);
    if (!wanted) return original.call(this, request, options, ...more);
    const call = { method: request.method, url, unix_socket: options.socketPath };
    const serveIt = (answer) => serve(request, options.timeout ?? agent.options?.timeout, answer);
    if (wanted === "body") {
      const send = (live) => sendLive(request, { ...options, agent }, live);
      return serveIt(async (headers, body, signal) => {
        const reply = await run.answer({ ...call, headers, body }, send, signal);
        return reply ?? asReply(await send({ headers, body, signal }));
      });
    }
    run.answer({ ...call, headers: [] }, undefined, new AbortController().signal).then(
      (refusal) => (refusal ? serveIt(async () => refusal) : goAhead()),
      (error) => serveIt(() => Promise.reject(error)),
    );
  };
}

function asSending(work) {
  const was = isSending;
  isSending = true;
  try {
    return work();
  } finally {
    isSending = was;
  }
}

function urlOf(request, { port }) {
  if (!request.path.startsWith("/")) return request.path; // It is on its way to a web proxy.
  const host = request.host.includes(":") ? `[${request.host}]` : request.host;
  return `${request.protocol}//${host}${port ? `:${port}` : ""}${request.path}`;
}

const pairs = (raw) => raw.flatMap((name, i) => (i % 2 ? [] : [[name, raw[i + 1]]]));
const unframed = (raw) => pairs(raw).filter(([n]) => !/^(transfer-encoding|connection)$/i.test(n));

function sendLive(request, options, { headers, body, signal }) {
  const named = {};
  for (const [name, value] of headers) named[name] = name in named ? [named[name], value].flat() : value;
  const { method, path, protocol } = request;
  const changes = { method, path, protocol, headers: named, signal, auth: null, timeout: undefined };
  return new Promise((resolve, reject) => {
    const library = protocol === "https:" ? require("https") : http;
    asSending(() => library.request({ ...options, ...changes }))
      .on("error", reject)
      .on("response", (reply) =>
        resolve({ status: reply.statusCode, headers: unframed(reply.rawHeaders), body: reply }),
      )
      .end(body);
  });
}

function asReply({ status, headers, body }) {
  const chunks = body[Symbol.asyncIterator]();
  return { status, headers, read: async () => (await chunks.next()).value ?? null };
}

function serve(request, timeout, answer) {
  const [near, far] = [new Socket(), new Socket()];
  [near.peer, far.peer] = [far, near];
  const leaving = new AbortController();
  near.on("close", () => leaving.abort());
  const server = http.createServer({ requireHostHeader: false }, async (asked, response) => {
    try {
      const body = await require("stream/consumers").buffer(asked);
      const reply = await answer(unframed(asked.rawHeaders), body, leaving.signal);
      response.sendDate = false;
      response.writeHead(reply.status, [...reply.headers.flat(), "connection", "close"]);
      response.flushHeaders();
      for (let chunk; (chunk = await reply.read()); ) response.write(chunk);
      response.end();
    } catch (error) {
      // Once a response has begun, a connection that drops is reported on it alone.
      if (response.headersSent) near.push(null);
      else near.destroy(error);
    }
  });
  server.emit("connection", far);
  if (timeout) near.setTimeout(timeout);
  request.onSocket(near);
}

// One end of a connection within the process.
class Socket extends Duplex {
  connecting = false;

  _read() {}

  _write(chunk, _, done) {
    this.timer?.refresh();
    this.peer.timer?.refresh();
    process.nextTick(() => {
      this.peer.push(chunk);
      done();
    });
  }

  _final(done) {
    this.peer.push(null);
    done();
  }

  _destroy(error, done) {
    clearTimeout(this.timer);
    this.peer.push(null);
    done(error);
  }

  setTimeout(milliseconds, listener) {
    clearTimeout(this.timer);
    this.timeout = milliseconds;
    this.timer = milliseconds ? setTimeout(() => this.emit("timeout"), milliseconds).unref() : null;
    return listener ? this.once("timeout", listener) : this;
  }
}

for (const name of ["setNoDelay", "setKeepAlive", "ref", "unref"]) {
  Socket.prototype[name] = function () {
    return this;
  };
}
