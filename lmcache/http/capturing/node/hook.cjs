// Node loads this as it starts under `lmcache run`. What a call needs is loaded when one comes.
"use strict";

const EventEmitter = require("events");

const description = require("./environment.cjs").hide();
const run = () => require("./run.cjs").runOf(description);

function hookFetch() {
  const original = globalThis.fetch;
  globalThis.fetch = function fetch(input, init = undefined) {
    return require("./in_fetch.cjs").fetch(run(), original, input, init);
  };
}

// Loading http and https takes 20 ms, and no hook sees them imported. But a request is an emitter.
function hookRequests() {
  const original = EventEmitter.init;
  EventEmitter.init = function init(...options) {
    if ("_implicitHeader" in this && "onSocket" in this) require("./in_http.cjs").watch(run(), this);
    return original.apply(this, options);
  };
}

if (description) {
  if (typeof globalThis.fetch === "function") hookFetch();
  hookRequests();
}
