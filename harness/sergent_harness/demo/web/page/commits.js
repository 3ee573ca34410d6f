// Reads past commits from the server, each with the cards that it changed.

import { get } from "./api.js";
import { patched } from "./patch.js";
import { differences } from "./wording.js";

export const PAGE = 30;

export function entryOf({ revision, writer, undoes }, before, after) {
  return { revision, writer, undoes, changes: differences(before, after) };
}

// The board at a revision, or null if that has been pruned.
export async function sceneAt(revision) {
  try {
    return (await get(`scene?revision=${revision}`)).scene;
  } catch (error) {
    if (error.kind === "history_expired") return null;
    throw error;
  }
}

// The server does not say where a pruned history starts, so this halves the range to find it.
async function oldestKept(pruned, latest) {
  while (latest - pruned > 1) {
    const middle = Math.floor((pruned + latest) / 2);
    if (await sceneAt(middle)) latest = middle;
    else pruned = middle;
  }
  return latest;
}

// The commits in (after, upTo], newest first. The `after` that comes back is later than the one
// that was asked for if the history is pruned.
export async function readCommits(after, upTo) {
  if (after >= upTo) return { entries: [], after: upTo };
  let scene = await sceneAt(after);
  if (!scene) return { ...(await readCommits(await oldestKept(after, upTo), upTo)), isPruned: true };
  const entries = [];
  for (let reached = after; reached < upTo; reached += PAGE) {
    const limit = Math.min(PAGE, upTo - reached);
    for (const commit of (await get(`history?after=${reached}&limit=${limit}`)).commits) {
      const before = scene;
      scene = patched(before, commit.patch);
      entries.unshift(entryOf(commit, before, scene));
    }
  }
  return { entries, after };
}
