// A process's connection to its run. hooks/frames.py has the messages.
"use strict";

const net = require("net");
const { Ending } = require("./ending.cjs");

const [HELLO, NOTE, ENDING, STOP, SPARE, SIGNALLED, FAILED] = "HNQXPTF";
const HEADER_BYTES = 13;
const RUN_HAS_ENDED = "lmcache run has ended";
// A request cannot be told to let the process end, so one that is not worth waiting for is stopped.
const SPARE_MILLISECONDS = 5000;

class Connection {
  constructor({ port, secret }) {
    this.isOpen = true;
    this.hasConnected = false;
    this.count = 0;
    this.callers = new Map();
    this.stoppers = new Map(); // Of the live calls.
    this.ending = new Ending(() => this.write(ENDING, 0, { callers_have_left: true }));
    this.waiting = 0;
    this.pieces = [];
    this.size = 0;
    this.needed = HEADER_BYTES;
    this.socket = net.connect({ port, host: "127.0.0.1", noDelay: true }).unref();
    this.socket.on("connect", () => (this.hasConnected = true));
    this.socket.on("data", (piece) => this.read(piece));
    this.socket.on("error", () => {}); // It closes next.
    this.socket.on("close", () => {
      this.isOpen = false;
      for (const number of this.callers.keys()) this.take(number, [FAILED, { why: RUN_HAS_ENDED }]);
      for (const number of this.stoppers.keys()) this.stop(number);
    });
    this.write(HELLO, 0, undefined, Buffer.from(secret));
  }

  // It keeps the process alive only while something waits for it.
  async holding(promise) {
    if (++this.waiting === 1) this.socket.ref();
    try {
      return await promise;
    } finally {
      if (--this.waiting === 0) this.socket.unref();
    }
  }

  // Returns the signal by which the run stops this live call.
  addLive(number) {
    const stopper = new AbortController();
    this.holding(new Promise((resolve) => (stopper.signal.onabort = resolve)));
    this.stoppers.set(number, stopper);
    this.ending.hold();
    return stopper.signal;
  }

  stop(number) {
    this.stoppers.get(number)?.abort();
    if (this.stoppers.delete(number) && !this.stoppers.size) this.ending.release();
  }

  take(number, frame) {
    const [kind] = frame;
    if (kind === STOP) this.stop(number);
    else if (kind === SPARE) setTimeout(() => this.stop(number), SPARE_MILLISECONDS).unref();
    else if (kind === SIGNALLED) this.ending.runIsSignalled = true;
    else if (!this.ending.hasBegun) this.callers.get(number)?.(frame);
  }

  note(data) {
    this.write(NOTE, 0, data);
    this.holding(new Promise((resolve) => this.socket.write("", resolve)));
  }

  write(kind, number, data, body = Buffer.alloc(0)) {
    const text = Buffer.from(data === undefined ? "" : JSON.stringify(data));
    const header = Buffer.alloc(HEADER_BYTES, kind);
    [number, text.length, body.length].forEach((n, i) => header.writeUInt32BE(n, 1 + 4 * i));
    if (this.isOpen) this.socket.write(Buffer.concat([header, text, body]));
  }

  read(piece) {
    this.pieces.push(piece);
    this.size += piece.length;
    if (this.size < this.needed) return;
    let unread = Buffer.concat(this.pieces);
    for (this.needed = HEADER_BYTES; unread.length >= HEADER_BYTES; this.needed = HEADER_BYTES) {
      const bodyAt = HEADER_BYTES + unread.readUInt32BE(5);
      this.needed = bodyAt + unread.readUInt32BE(9);
      if (unread.length < this.needed) break;
      const [kind, number] = [String.fromCharCode(unread[0]), unread.readUInt32BE(1)];
      const text = unread.toString("utf8", HEADER_BYTES, bodyAt);
      this.take(number, [kind, text && JSON.parse(text), unread.subarray(bodyAt, this.needed)]);
      unread = unread.subarray(this.needed);
    }
    [this.pieces, this.size] = [[unread], unread.length];
  }
}

exports.Connection = Connection;
