// Requests to the server. Each resolves to the answer, or throws {kind, message}.

export const RETRY_MS = 2000;
const GIVE_UP_MS = 15_000;
const NO_ANSWER = { kind: "no_answer", message: "The server did not answer.", inDoubt: true };

async function call(path, options) {
  const request = new AbortController();
  const timer = setTimeout(() => request.abort(), GIVE_UP_MS);
  let response, answer;
  try {
    response = await fetch(`api/${path}`, { ...options, signal: request.signal });
    answer = await response.json();
  } catch {
    throw NO_ANSWER;
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) throw { ...NO_ANSWER, ...answer.error, inDoubt: response.status >= 500 };
  return answer;
}

export const get = (path) => call(path);

const keysInDoubt = new Map();

// A write keeps its key until the server has said what came of it, so a retry commits only once.
// To repeat a write on purpose, give another `occasion`, so that it is not taken for a retry.
export async function post(path, body = {}, occasion = null) {
  const intent = JSON.stringify([path, body, occasion]);
  const key = keysInDoubt.get(intent) ?? crypto.randomUUID();
  keysInDoubt.set(intent, key);
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  try {
    const answer = await call(path, { method: "POST", headers, body: JSON.stringify(body) });
    keysInDoubt.delete(intent);
    return answer;
  } catch (error) {
    if (!error.inDoubt) keysInDoubt.delete(intent);
    throw error;
  }
}
