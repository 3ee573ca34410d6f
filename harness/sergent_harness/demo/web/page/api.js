export const RETRY_MS = 2000;
const UNREACHABLE = { kind: "unreachable", message: "The server did not answer. Try again." };

// Resolves to the answer, or throws the server's {kind, message}.
async function call(path, options) {
  let response, answer;
  try {
    response = await fetch(`api/${path}`, options);
    answer = await response.json();
  } catch {
    throw UNREACHABLE;
  }
  if (!response.ok) throw answer.error;
  return answer;
}

export const get = (path) => call(path);

export function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return call(path, { method: "POST", headers, body: JSON.stringify(body) });
}

// The browser reconnects by itself, and resumes from the last event's ID.
export function subscribe(path, handlers) {
  const source = new EventSource(`api/${path}`);
  for (const [name, handle] of Object.entries(handlers)) {
    source.addEventListener(name, (event) => handle(event.data && JSON.parse(event.data), source));
  }
  return source;
}

// The part of RFC 6902 that a board needs: it holds objects and no lists.
export function patched(scene, patch) {
  const copy = structuredClone(scene);
  for (const { op, path, value } of patch) {
    const keys = path.split("/").slice(1).map((k) => k.replaceAll("~1", "/").replaceAll("~0", "~"));
    const last = keys.pop();
    const holder = keys.reduce((part, key) => part[key], copy);
    if (op === "remove") delete holder[last];
    else holder[last] = value;
  }
  return copy;
}
