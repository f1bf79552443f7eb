// Node loads this as it starts under `lmcache run`. What a call needs is loaded when one comes.
"use strict";

const EventEmitter = require("events");
const Module = require("module");

const description = require("./environment.cjs").hide();
const run = () => require("./run.cjs").runOf(description);

// `library` has fetch, Request and Response.
function hookFetch(library) {
  const original = library.fetch;
  library.fetch = function fetch(input, init = undefined) {
    return require("./in_fetch.cjs").fetch(run(), library, original, input, init);
  };
}

function hookUndici() {
  const original = Module.prototype.load;
  Module.prototype.load = function load(file) {
    const result = original.call(this, file);
    if (/[\\/]undici[\\/]index\.js$/.test(file) && this.exports.fetch) hookFetch(this.exports);
    return result;
  };
}

// Loading http and https takes 20 ms, and no hook sees them imported. But a request is an emitter,
// and so is a socket.
function hookEmitters() {
  const original = EventEmitter.init;
  let needsGuard = JSON.parse(description).offline;
  EventEmitter.init = function init(...options) {
    if ("_implicitHeader" in this && "onSocket" in this) require("./in_http.cjs").watch(run(), this);
    if (needsGuard && "_getpeername" in this) {
      needsGuard = false;
      guardConnections();
    }
    return original.apply(this, options);
  };
}

// The last guard of an offline run: a model host cannot be reached, by whatever library.
function guardConnections() {
  const { prototype } = require("net").Socket;
  const original = prototype.connect;
  prototype.connect = function connect(...given) {
    const [first, second] = given.flat();
    const { host, port } = typeof first === "object" ? first : { port: first, host: second };
    if (!run().refusesConnection(`${host ?? "localhost"}:${port}`)) return original.apply(this, given);
    this.connecting = true; // So that writes wait for the error.
    process.nextTick(() => this.destroy(new Error("lmcache: the policy is cache-only")));
    return this;
  };
}

if (description) {
  if (typeof globalThis.fetch === "function") hookFetch(globalThis);
  hookUndici();
  hookEmitters();
}
