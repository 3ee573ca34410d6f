// Making elements, and bringing those on the page up to date.

const HANDLERS = ["onclick", "ondragstart", "ondragover", "ondrop"];
const SET_BY_CLICK_GUARD = "aria-disabled";

export const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a person or a model wrote is ever read as markup.
// {isolated: text} keeps right-to-left text from reordering the sentence around it.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity).filter(Boolean)) {
    made.append(child.isolated === undefined ? child : element("bdi", {}, child.isolated));
  }
  return made;
}

// `fallback` lists the IDs of where the focus goes if the button is taken away.
export function button(text, { label, fallback, ...properties }) {
  const made = element("button", properties, text);
  if (label) made.ariaLabel = made.title = label;
  if (fallback) made.dataset.fallback = fallback.join(" ");
  return made;
}

export function words(heading, lines = []) {
  const items = lines.map((line) => element("li", {}, line));
  return [element("strong", {}, heading), ...(items.length ? [element("ul", {}, items)] : [])];
}

// A node that is still wanted stays, so the focus, a selection and a screen reader keep their
// places. It is known by its tag and its ID.
export function redraw(container, children) {
  const spare = [...container.childNodes];
  const wanted = children.map((child) => {
    const index = spare.findIndex((old) => old.nodeName === child.nodeName && old.id === child.id);
    return index < 0 ? child : makeLike(spare.splice(index, 1)[0], child);
  });
  spare.forEach((old) => old.remove());
  wanted.forEach((child, index) => {
    const there = container.childNodes[index] ?? null;
    if (there !== child) container.insertBefore(child, there);
  });
}

function makeLike(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== SET_BY_CLICK_GUARD) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  redraw(old, [...fresh.childNodes]);
  return old;
}
