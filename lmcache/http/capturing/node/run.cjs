// The cache of `lmcache run`, as a hooked process sees it.
//
// A call is {method, url, headers, body, unix_socket}, with no body if it was left unread. A reply
// is {status, headers, read, close}, where `read` gives the next chunk, and null at the end.
"use strict";

const { Connection } = require("./connection.cjs");

const [ASK, LEAVE, GO_AHEAD, SEND, HEAD, CHUNK, END, FAILED] = "ALGSRDEF";

// One call, from asking the run to the end of its reply.
class Exchange {
  constructor(connection, call, send) {
    Object.assign(this, { connection, call, send, number: ++connection.count });
    this.frames = [];
    this.live = [];
    this.wake = () => {};
    connection.callers.set(this.number, (frame) => {
      if (frame[0] === SEND) this.goLive(frame[1], frame[2]);
      else this.tell(frame);
    });
    const asked = { ...call, body: call.body !== undefined, read_timeout: null, blocks: false };
    connection.write(ASK, this.number, asked, call.body);
  }

  tell(frame) {
    this.frames.push(frame);
    this.wake();
  }

  async next() {
    while (!this.frames.length) {
      await this.connection.holding(new Promise((resolve) => (this.wake = resolve)));
    }
    const frame = this.frames.shift();
    if ([GO_AHEAD, END, FAILED].includes(frame[0])) this.leave();
    if (frame[0] === FAILED) throw frame[1].error || this.error || new Error(frame[1].why);
    return frame;
  }

  // With an `error`, whoever waits for the reply gets it.
  leave(error) {
    if (!this.connection.callers.delete(this.number)) return;
    this.connection.write(LEAVE, this.number, this.live);
    this.frames = [];
    this.tell(error ? [FAILED, { error }] : [END]);
  }

  async goLive({ number, headers }, body) {
    const { connection } = this;
    this.live.push(number);
    const signal = connection.addLive(number);
    try {
      const reply = await this.send({ headers, body, signal });
      connection.write(HEAD, number, { status: reply.status, headers: reply.headers });
      for await (const chunk of reply.body) connection.write(CHUNK, number, undefined, chunk);
      connection.write(END, number);
    } catch (error) {
      this.error = error;
      connection.write(FAILED, number, { why: String(error?.name) });
    }
  }
}

class Run {
  constructor(description) {
    this.told = JSON.parse(description);
    [this.calls, this.hosts] = this.told.targets.map((pattern) => new RegExp(pattern));
  }

  // "body", "head", or nothing: how much of a request the cache wants to see.
  wants(method, address) {
    let url;
    try {
      url = new URL(address);
    } catch {
      return undefined; // The client will say what is wrong with it.
    }
    if (url.href.startsWith(this.told.proxy)) return undefined;
    const line = `${method.toUpperCase()} ${url.origin}${url.pathname}`;
    return this.calls.test(line) ? "body" : this.hosts.test(line) ? "head" : undefined;
  }

  // For an offline run. `address` is a host and a port.
  refusesConnection(address) {
    const isRefused = ["https", "http"].some((scheme) => this.wants("GET", `${scheme}://${address}/`));
    if (isRefused) this.connected().note({ refused_connection: address });
    return isRefused;
  }

  connected() {
    if (!this.connection?.isOpen) this.connection = new Connection(this.told);
    return this.connection;
  }

  // The reply, or null to leave the call to its client. `send` makes it live, and gives
  // {status, headers, body}. The caller gives up by `signal`.
  async answer(call, send, signal) {
    signal.throwIfAborted();
    const exchange = new Exchange(this.connected(), call, send);
    signal.addEventListener("abort", () => exchange.leave(signal.reason), { once: true });
    try {
      const [kind, head] = await exchange.next();
      if (kind === GO_AHEAD) return null;
      const read = async () => (await exchange.next())[2] ?? null;
      return { ...head, read: () => read().then(nullIfEmpty), close: () => exchange.leave() };
    } catch (error) {
      if (exchange.connection.hasConnected || this.told.offline || signal.aborted) throw error;
      return null; // The program has outlived the run.
    }
  }
}

const nullIfEmpty = (chunk) => (chunk?.length ? chunk : null); // The run sends no empty chunk.

let run;
exports.runOf = (description) => (run ||= new Run(description));
