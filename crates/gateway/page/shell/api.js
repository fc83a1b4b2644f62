// Speaks to the server. Routes are relative, so the page also works under a proxy's prefix.

/** @import { Query } from "../types.js" */

/** More would freeze the tab. */
const MAX_ANSWER_BYTES = 32 << 20;
const TOKEN = "cellcube.token";

export class Problem extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if the server was not reached
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** It lasts as long as the tab. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN) ?? "",
  set: (/** @type {string} */ secret) => sessionStorage.setItem(TOKEN, secret),
};

/**
 * @param {string} route
 * @param {Query} query
 */
export function address(route, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value].flat().flatMap((own) => (own === undefined || own === "" ? [] : [[name, String(own)]])),
  );
  return `v1/${route}?${new URLSearchParams(pairs)}`;
}

/**
 * With a body it is a POST.
 * @param {string} route
 * @param {Query} query
 * @param {{ signal?: AbortSignal, body?: BodyInit }} options
 * @returns {Promise<Response>}
 */
export async function request(route, query, options) {
  const { signal, body } = options;
  const headers = new Headers(
    token.get() ? { Authorization: `Bearer ${encodeURI(token.get())}` } : {},
  );
  if (body !== undefined) headers.set("Content-Type", "application/octet-stream");
  const method = body === undefined ? "GET" : "POST";
  const response = await fetch(address(route, query), { method, headers, body, signal }).catch(
    () => {
      signal?.throwIfAborted();
      const remedy = body instanceof File ? ", and choose the file again if it has changed" : "";
      throw new Problem(
        `The server did not answer. Check that \`cellcube serve\` is running${remedy}.`,
        0,
      );
    },
  );
  if (response.ok) return response;
  if (response.status === 429) {
    await new Promise((resolve) =>
      setTimeout(resolve, 1000 * Number(response.headers.get("Retry-After") ?? 1)),
    );
    return request(route, query, options);
  }
  const fallback =
    response.status === 414
      ? "The filters are too long; choose fewer values."
      : `The server said ${response.status}.`;
  const { detail } = await response.json().catch(() => ({ detail: fallback }));
  throw new Problem(detail, response.status);
}

/**
 * @template T
 * @param {string} route
 * @param {Query} query
 * @param {{ signal?: AbortSignal, body?: BodyInit }} options
 * @returns {Promise<T>}
 */
export const ask = async (route, query = {}, options = {}) =>
  readJson(await request(route, query, options), MAX_ANSWER_BYTES);

/**
 * @template T
 * @param {Response} response
 * @param {number} mostBytes
 * @returns {Promise<T>}
 */
export async function readJson(response, mostBytes) {
  let text = "";
  for await (const piece of pieces(response)) {
    text += piece;
    if (text.length > mostBytes) {
      throw new Problem(
        `The answer is over ${mostBytes >> 20} MiB. Ask for fewer rows, with a filter or a LIMIT.`,
        400,
      );
    }
  }
  const hasDecimals = text.includes('"type":"decimal');
  return JSON.parse(text, hasDecimals || /[[,:]-?\d{16}/.test(text) ? keepDigits : undefined);
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepDigits(_key, value, context) {
  const source = context?.source ?? "e";
  return typeof value === "number" &&
    !/e/i.test(source) &&
    String(value) !== source &&
    source.length > 15
    ? source
    : value;
}

/** @param {Response} response */
async function* pieces(response) {
  const reader = /** @type {ReadableStream} */ (response.body)
    .pipeThrough(new TextDecoderStream())
    .getReader();
  try {
    for (let piece = await reader.read(); !piece.done; piece = await reader.read())
      yield piece.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * The store's versions. The browser's own client of server-sent events cannot send a token.
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<string>}
 */
export async function* versions(signal) {
  let rest = "";
  for await (const piece of pieces(await request("events", {}, { signal }))) {
    const lines = (rest + piece).split("\n");
    rest = lines.pop() ?? "";
    const last = lines.findLast((line) => line.startsWith("data:"));
    if (last) yield JSON.parse(last.slice("data:".length)).version;
  }
}

/**
 * Gives a failure as a value, so that one part of a screen can fail alone.
 * @template T
 * @param {Promise<T>} work
 * @returns {Promise<T | Problem>}
 */
export const settled = (work) =>
  work.catch((error) => {
    if (error instanceof Problem && error.status !== 0 && error.status !== 401) return error;
    throw error;
  });
