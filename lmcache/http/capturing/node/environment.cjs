// Shows a hooked program the environment that it would have had, and its children the run's.
// hooks/environment.py does the same, and says how.
"use strict";

const RUN = "LMCACHE_RUN";
const [SET, WAS, ADDED] = ["SET", "WAS", "ADDED"].map((word) => `${RUN}_${word}_`);
const SEPARATORS = { PYTHONPATH: process.platform === "win32" ? ";" : ":", NODE_OPTIONS: " " };

const named = (prefix, ours) =>
  Object.keys(ours)
    .filter((name) => name.startsWith(prefix))
    .map((name) => [name.slice(prefix.length), ours[name]]);
const providerOf = (name) => name.replace("GOOGLE_", "").split("_")[0];
const separatorOf = (name) => SEPARATORS[name] || ",";

// Returns the run's description.
exports.hide = function hide() {
  const threads = require("worker_threads");
  const env = process.env;
  const names = Object.keys(env).filter((name) => name.startsWith(RUN));
  const ours = threads.getEnvironmentData(RUN) || Object.fromEntries(names.map((n) => [n, env[n]]));
  if (!ours[RUN]) return undefined;
  threads.setEnvironmentData(RUN, ours);
  const put = (name, value) => (value === undefined ? delete env[name] : (env[name] = value));
  for (const name of names) delete env[name];
  for (const [name, url] of named(SET, ours)) if (env[name] === url) put(name, ours[WAS + name]);
  for (const [name, added] of named(ADDED, ours)) {
    const parts = [added + separatorOf(name), separatorOf(name) + added, added];
    const part = parts.find((each) => (env[name] || "").includes(each));
    if (part) put(name, env[name].replace(part, "") || undefined);
  }
  hookChildren((given) => forChild(given, ours));
  return ours[RUN];
};

function forChild(given, ours) {
  const env = {};
  for (const name in given) env[name] = given[name]; // Inherited ones count, as they do for Node.
  if (env[RUN] && env[RUN] !== ours[RUN]) return env;
  const urls = named(SET, ours);
  const chosen = urls
    .filter(([name, url]) => env[name] !== url && env[name] !== ours[WAS + name])
    .map(([name]) => providerOf(name));
  Object.assign(env, ours);
  for (const [name, url] of urls) if (!chosen.includes(providerOf(name))) env[name] = url;
  for (const [name, added] of named(ADDED, ours)) {
    if (!env[name]) env[name] = added;
    else if (!String(env[name]).includes(added)) env[name] = added + separatorOf(name) + env[name];
  }
  return env;
}

function hookChildren(forChild) {
  const children = require("child_process");
  const spawn = children.ChildProcess.prototype.spawn;
  children.ChildProcess.prototype.spawn = function (options) {
    if (Array.isArray(options?.envPairs)) {
      const given = Object.fromEntries(options.envPairs.map((pair) => pair.split(/(?<=.)=(.*)/s)));
      options.envPairs = Object.entries(forChild(given)).map((pair) => pair.join("="));
    }
    return spawn.call(this, options);
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const original = children[name];
    children[name] = function (command, ...more) {
      const at = name !== "execSync" && (Array.isArray(more[0]) || more.length > 1) ? 1 : 0;
      more[at] = { ...more[at], env: forChild(more[at]?.env || process.env) };
      return original.call(this, command, ...more);
    };
  }
}
