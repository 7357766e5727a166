// Changes the page into a new frame in place, so that focus, scrolling and open menus stay as they are.

const BROWSERS_OWN = new Set(["tabindex", "open", "aria-busy"]);

function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const { key, act, value } = node.dataset;
  return [node.nodeName, key ?? act ?? node.classList[0], value, node.type === "radio" ? node.value : ""].join("|");
}

function morphAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !BROWSERS_OWN.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !BROWSERS_OWN.has(name)) old.setAttribute(name, value);
  }
}

function morphChildren(parent, frame, isAhead) {
  const waiting = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const key = keyOf(node);
    waiting.has(key) ? waiting.get(key).push(node) : waiting.set(key, [node]);
  }
  const pairs = [...frame.childNodes].map((fresh) => [waiting.get(keyOf(fresh))?.pop(), fresh]);
  for (const node of [...waiting.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const [old, fresh] of pairs) {
    // Moving an element takes its focus away, so text gives way to it.
    while (old?.nodeType === Node.ELEMENT_NODE && next && next !== old && next.nodeType === Node.TEXT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
    if (old) morphNode(old, fresh, isAhead);
  }
}

// `isAhead` tells the controls that the user has changed since the kernel drew this frame.
function morphNode(old, fresh, isAhead) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const isControl = old.matches("input, textarea, select");
  if (isControl && isAhead(old)) return;
  const { value, checked } = fresh;
  morphAttributes(old, fresh);
  morphChildren(old, fresh, isAhead);
  if (isControl && old.value !== value) old.value = value;
  if (isControl && old.checked !== checked) old.checked = checked;
}
