// The part of RFC 6902 that a board needs: it holds objects and no lists.

export function patched(scene, patch) {
  const copy = structuredClone(scene);
  for (const { op, path, value } of patch) {
    const keys = path.split("/").slice(1).map((k) => k.replaceAll("~1", "/").replaceAll("~0", "~"));
    const last = keys.pop();
    const holder = keys.reduce((part, key) => part?.[key], copy);
    if (!holder) continue; // the card has been erased from the past, or deleted since
    if (op === "remove") delete holder[last];
    else holder[last] = value;
  }
  return copy;
}
