// The keyboard: where focus goes after a redraw, and arrow keys within a map or a list.

const FOCUSABLE = "button:not(:disabled), input:not(:disabled), select, textarea, summary";

function itemsOf(group) {
  return [...group.querySelectorAll("button:not(:disabled):not([data-stop])")];
}

// A group is one stop for the Tab key, however many buttons it has.
function setTabStops(root) {
  for (const group of root.querySelectorAll("[data-roving]")) {
    const items = itemsOf(group);
    const stop =
      items.find((item) => item === document.activeElement) ??
      items.find((item) => item.matches("[aria-current], [aria-selected=true], [aria-pressed=true]")) ??
      items[0];
    for (const item of items) item.tabIndex = item === stop ? 0 : -1;
  }
}

function neighbour(items, current, key) {
  const place = items.indexOf(current);
  const inOrder = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: items.length - 1 };
  if (key in inOrder) return items[inOrder[key]];
  const sign = { ArrowUp: -1, ArrowDown: 1 }[key];
  const from = current.getBoundingClientRect();
  const distances = items.map((item) => {
    const box = item.getBoundingClientRect();
    const along = sign * (box.top - from.top);
    return along > 4 ? along + 10 * Math.abs(box.left - from.left) : Infinity;
  });
  const nearest = Math.min(...distances);
  return nearest < Infinity ? items[distances.indexOf(nearest)] : undefined;
}

function moveWithinGroup(event) {
  const group = event.target.closest("[data-roving]");
  if (!group || !event.target.matches("button") || !/^(Arrow|Home$|End$)/.test(event.key)) return;
  event.preventDefault();
  neighbour(itemsOf(group), event.target, event.key)?.focus();
  setTabStops(group.parentNode);
}

function keepTabInDialog(event) {
  const dialog = event.target.closest("[role=dialog]");
  if (event.key !== "Tab" || !dialog) return;
  const stops = [...dialog.querySelectorAll(FOCUSABLE)].filter((stop) => stop.checkVisibility());
  const [edge, other] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  if (event.target !== edge) return;
  event.preventDefault();
  other.focus();
}

// Each step takes effect, so the arrows pass over the options that would undo another choice.
function stepThroughOptions(event) {
  const step = { ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1 }[event.key];
  const select = event.target;
  if (!step || event.altKey || !select.matches("select")) return;
  event.preventDefault();
  const options = [...select.options].filter((option) => option.selected || !option.hasAttribute("data-taken"));
  const next = options[options.findIndex((option) => option.selected) + step];
  if (!next) return;
  next.selected = true;
  select.dispatchEvent(new Event("change", { bubbles: true }));
}

function focusNow() {
  const { id, selectionStart, selectionEnd } = document.activeElement;
  return { id, selectionStart, selectionEnd };
}

// A redraw may have made the focused element anew, under its id. `trail` has those that had focus, the latest last.
function restoreFocus(root, focus, trail, arrived) {
  const usable = (element) => element?.checkVisibility() && !element.disabled && !element.closest("[inert]");
  if (!arrived && root.contains(document.activeElement) && usable(document.activeElement)) return;
  const inDialog = root.querySelector("[role=dialog] [data-autofocus]:not(:disabled)") ?? root.querySelector("[role=dialog] button");
  const same = document.getElementById(focus.id);
  const target = [arrived, same, inDialog, ...trail.toReversed(), root.querySelector("[aria-selected=true]")].find(usable);
  target?.focus({ preventScroll: true });
  if (target === same && focus.selectionStart != null) same.setSelectionRange(focus.selectionStart, focus.selectionEnd);
}

// Scrolls only its own pane, and not the notebook.
function bringIntoPane(element) {
  const pane = element?.closest(".trt-facets, .trt-pane");
  if (!pane) return;
  const [box, frame] = [element.getBoundingClientRect(), pane.getBoundingClientRect()];
  const headers = pane.querySelector("thead")?.offsetHeight ?? 0;
  if (box.top < frame.top + headers || box.bottom > frame.bottom) pane.scrollTop += box.top - frame.top - frame.height / 2;
  if (box.left < frame.left || box.right > frame.right) pane.scrollLeft += box.right - frame.right + 8;
}
