export const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a person or a model wrote is ever read as markup.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function button(id, label, text, onclick) {
  return element("button", { id, ariaLabel: label, title: label, onclick }, text);
}

export function words(heading, lines = []) {
  const items = lines.map((line) => element("li", {}, line));
  return [element("strong", {}, heading), ...(items.length ? [element("ul", {}, ...items)] : [])];
}

// The keyboard keeps its place: on the same control, or else on the nearest thing that is left.
export function redraw(container, children, fallback) {
  const focused = container.contains(document.activeElement) && document.activeElement;
  container.replaceChildren(...children);
  if (focused) (byId(focused.id) ?? byId(focused.dataset.fallback) ?? fallback)?.focus();
}
