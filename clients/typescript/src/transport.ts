import http from "node:http";
import https from "node:https";
import { Failure } from "./failure.js";

const LARGEST_REPLY = 32 * 2 ** 20;
// Node fires a longer timer at once.
const LONGEST_TIMER_MS = 2 ** 31 - 1;

// The longer a connection idles, the likelier it is to have been closed unnoticed.
const POOLING = { keepAlive: true, timeout: 15_000 };
// Shared by all clients, so that none needs closing. Idle connections do not keep a process alive.
const PLAIN = { request: http.request, agent: new http.Agent(POOLING) };
const SECURE = { request: https.request, agent: new https.Agent(POOLING) };

interface Post {
  base: URL;
  path: string;
  headers: Record<string, string>;
  body: string;
  timeoutMs: number;
}

/** One timer covers the name look-up, the connection and every byte of the reply. No redirect is followed. */
export function post({ base, path, headers, body, timeoutMs }: Post): Promise<{ status: number; body: Uint8Array }> {
  return new Promise((resolve, reject) => {
    const { request, agent } = base.protocol === "https:" ? SECURE : PLAIN;
    const options = { method: "POST", path: base.pathname.replace(/\/+$/, "") + path, headers };
    let call = send(agent);
    let isOver = false;
    const timer = setTimeout(
      () => fail("sidecar_timeout", `no reply within ${timeoutMs} ms`),
      Math.min(timeoutMs, LONGEST_TIMER_MS),
    );

    function fail(reason: Failure["reason"], detail: string): void {
      isOver = true;
      clearTimeout(timer);
      reject(new Failure(reason, detail));
      call.destroy();
    }

    function send(pool: http.Agent | false): http.ClientRequest {
      const sent = request(base, { ...options, agent: pool });
      let isAnswered = false;
      sent.on("socket", (socket) => {
        socket.prependOnceListener("data", () => {
          isAnswered = true;
        });
      });
      sent.on("error", ({ code, message }: NodeJS.ErrnoException) => {
        if (!isOver && sent.reusedSocket && !isAnswered && (code === "ECONNRESET" || code === "EPIPE")) {
          // The rest of the pool may be closed too. A connection of its own is never reused, so this happens once.
          call = send(false);
          return;
        }
        fail(code?.startsWith("HPE_") ? "sidecar_malformed" : "sidecar_unreachable", message || String(code));
      });
      sent.on("response", receive);
      return sent.end(body);
    }

    function receive(response: http.IncomingMessage): void {
      const chunks: Buffer[] = [];
      let size = 0;
      response.on("error", () => fail("sidecar_malformed", "the reply was cut short"));
      response.on("data", (chunk: Buffer) => {
        chunks.push(chunk);
        size += chunk.length;
        if (size > LARGEST_REPLY) {
          fail("sidecar_malformed", `the reply is over ${LARGEST_REPLY} bytes`);
        }
      });
      response.on("end", () => {
        clearTimeout(timer);
        resolve({ status: response.statusCode ?? 0, body: Buffer.concat(chunks) });
      });
    }
  });
}
