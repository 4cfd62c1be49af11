// A scripted server on loopback, which prints its URL.
//
// `/run/ID/STEP,STEP,...` responds to the nth request with the nth step, then repeats the last.
// `/requests/ID` lists those requests.
import { createServer } from "node:http";
import { gzipSync } from "node:zlib";

const requestsById = new Map();

const steps = {
  ok: (response) => response.end("hello"),
  hang: () => {},
  reset: (response) => response.socket.resetAndDestroy(),
  stall: (response) => response.writeHead(200).write("hel"),
  truncate: (response) => response.writeHead(200, { "content-length": 5 }).write("hel", () => response.destroy()),
  retry_after: (response) => response.writeHead(429, { "retry-after": 1 }).end(),
  throttled: (response) => response.writeHead(400).end("throttled"),
  redirect: (response) => response.writeHead(303, { location: response.req.url }).end(),
  gzip: (response) => {
    const body = gzipSync("hello".repeat(1000));
    response.writeHead(200, { "content-encoding": "gzip", "content-length": body.length }).end(body);
  },
};

const server = createServer(async (request, response) => {
  response.setHeader("access-control-allow-origin", "*");
  response.setHeader("access-control-allow-headers", "*, authorization");
  response.setHeader("access-control-expose-headers", "retry-after");
  response.setHeader("cache-control", "no-store");
  // A browser may retry internally when a reused connection closes.
  response.setHeader("connection", "close");
  if (request.method === "OPTIONS") return response.end();

  const [, action, id, script] = request.url.split("/");
  if (!requestsById.has(id)) requestsById.set(id, []);
  const requests = requestsById.get(id);
  if (action !== "run") return response.end(JSON.stringify(requests));

  const { method, headers } = request;
  const record = { method, authorization: headers.authorization, body: "", closed: false };
  const names = script.split(",");
  const name = names[Math.min(requests.push(record), names.length) - 1];
  response.on("close", () => (record.closed = true));
  request.on("data", (chunk) => (record.body += chunk));
  request.on("end", () => (name in steps ? steps[name](response) : response.writeHead(Number(name)).end("no")));
});

server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
