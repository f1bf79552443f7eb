// Keeps a process from dying with its calls out: of an uncaught error, or of a signal that was sent
// to the whole run. It dies of the same cause when they have ended, and gets no answer meanwhile.
"use strict";

const SIGNAL_MILLISECONDS = 500; // A signal to every process reaches them all within this time.

exports.Ending = class Ending {
  hasBegun = false;
  runIsSignalled = false;
  #die;
  #listeners = [];

  constructor(onBegin) {
    this.onBegin = onBegin;
  }

  hold() {
    if (this.#listeners.length || !require("worker_threads").isMainThread) return;
    for (const signal of ["SIGINT", "SIGTERM"]) {
      this.#listen(signal, () => {
        if (this.hasBegun && signal === "SIGINT") return this.release();
        this.#begin(() => process.kill(process.pid, signal));
        setTimeout(() => this.runIsSignalled || this.release(), SIGNAL_MILLISECONDS);
      });
    }
    this.#listen("uncaughtException", (error) =>
      this.#begin(() =>
        process.nextTick(() => {
          throw error;
        }),
      ),
    );
  }

  release() {
    for (const [event, listener] of this.#listeners.splice(0)) process.off(event, listener);
    this.#die?.();
    [this.#die, this.hasBegun] = [undefined, false];
  }

  // A program that has a listener of its own decides for itself, and some count the listeners.
  #listen(event, onFatal) {
    const listener = (cause) => {
      if (process.listenerCount(event) === 1) onFatal(cause);
      else process.off(event, listener);
    };
    process.prependListener(event, listener);
    this.#listeners.push([event, listener]);
  }

  #begin(die) {
    if (this.hasBegun) return;
    [this.#die, this.hasBegun] = [die, true];
    this.onBegin();
  }
};
