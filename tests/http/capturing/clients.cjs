// What clients.py does, in Node's fetch and http. Fetch takes its CA from NODE_EXTRA_CA_CERTS.
const fs = require("fs");

const headers = { "content-type": "application/json" };

const clients = {
  async fetch({ url }, body) {
    const response = await fetch(url, { method: "POST", headers, body });
    return [response.status, await response.text()];
  },
  http({ url, ca, cert }, body) {
    const library = require(url.split(":")[0]);
    const [trusted, own] = [ca, cert].map((path) => path && fs.readFileSync(path));
    const options = { method: "POST", headers, ca: trusted ?? [], cert: own, key: own };
    return new Promise((resolve, reject) => {
      const read = async (reply) => [reply.statusCode, await require("stream/consumers").text(reply)];
      library.request(url, options, (reply) => resolve(read(reply))).on("error", reject).end(body);
    });
  },
};

function bodyFor(content, stream = false) {
  return JSON.stringify({ model: "gpt-4o", messages: [{ role: "user", content }], stream });
}

async function main() {
  for (const each of JSON.parse(process.argv[2])) {
    for (const library of each.only ?? Object.keys(clients)) {
      const asking = clients[library](each, bodyFor(`${library} ${each.name}`, each.stream));
      const outcome = await asking.catch((error) => ["failed", `${error} ${error.cause}`]);
      console.log(JSON.stringify([library, each.name, ...outcome]));
    }
  }
}

module.exports = { clients, bodyFor };
if (require.main === module) main();
