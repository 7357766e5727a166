// Shows the frames that the kernel draws, and reports what the user does. Idiomorph and focus.js come before this.
//
// data-act     on a button or around a map's cells: called on a click
//              on a form: called on Enter or its button, with the user's name if it has a field for that
//              on any other control: called with its value as that changes
// data-commit  on a text field: called with its value on Enter, or when the field is left
// data-opens   around a model's picture: called with the name of the node that is clicked there
// data-fit     on a map's pane: called with its width, where that is far from data-pixels

const NAME_KEY = "trtlab:name";
const TYPING_PAUSE_MS = 200;

const BROWSERS_OWN = new Set(["tabindex", "open", "aria-busy"]);

// Idiomorph tells elements apart by their ids. One with another key, or within such a one, is another element.
function giveIds(frame, prefix) {
  const counts = new Map();
  for (const element of frame.querySelectorAll("[data-key], [data-act], details")) {
    const { key, act } = element.dataset;
    const id = `${element.parentElement?.closest("[id]")?.id ?? prefix}/${key ?? act ?? element.className}`;
    counts.set(id, (counts.get(id) ?? 0) + 1);
    element.id ||= `${id}.${counts.get(id)}`;
  }
}

// Changes the page in place, so that focus, scrolling and open menus stay. So does a control that `isAhead` of the frame.
function morph(root, frame, isAhead) {
  giveIds(frame, root.id);
  const callbacks = {
    beforeNodeMorphed: (old) => !(old.matches?.("input, textarea, select") && isAhead(old)),
    beforeAttributeUpdated: (name) => !BROWSERS_OWN.has(name),
  };
  Idiomorph.morph(root, [...frame.childNodes], { morphStyle: "innerHTML", restoreFocus: false, callbacks });
}

function valueOf(control) {
  return control.type === "checkbox" ? control.checked : control.value;
}

// Checking one radio button unchecks the others of its group.
function isSameControl(first, second) {
  return first === second || (first.type === "radio" && second.type === "radio" && first.name === second.name);
}

function savesTheNotebook(event) {
  return (event.ctrlKey || event.metaKey) && event.key === "s";
}

function connect(model, root) {
  const sent = new Map(); // for each element, its last message
  let serial = 0;
  let answered = 0;
  let typing = null;

  function send(element, act, values) {
    if (typing) flush();
    serial = Math.max(serial + 1, Date.now());
    sent.set(element, serial);
    if (element.matches("button")) element.setAttribute("aria-busy", "true");
    root.classList.add("trt-waiting");
    model.send({ act, values, serial });
  }

  function flush() {
    const { control, timer } = typing;
    clearTimeout(timer);
    typing = null;
    send(control, control.dataset.act, [control.value]);
  }

  return {
    send,
    type(control) {
      if (typing && typing.control !== control) flush();
      clearTimeout(typing?.timer);
      typing = { control, timer: setTimeout(flush, TYPING_PAUSE_MS) };
    },
    isAhead: (element) => typing?.control === element || [...sent].some(([own, number]) => number > answered && isSameControl(own, element)),
    heard(last) {
      answered = Math.max(answered, last);
      for (const [element, number] of sent) {
        if (number > answered) continue;
        sent.delete(element);
        element.removeAttribute("aria-busy");
      }
      root.classList.toggle("trt-waiting", sent.size > 0);
    },
  };
}

function closeMenus(root, except) {
  for (const menu of root.querySelectorAll(".trt-menu[open]")) if (!menu.contains(except)) menu.open = false;
}

function listen(root, kernel) {
  const on = (type, handler) => root.addEventListener(type, handler);
  const isTyped = (control) => control.matches("textarea, input[type=text]");
  const commit = (control) => control.dataset.commit && kernel.send(control, control.dataset.commit, [control.value]);

  on("click", (event) => {
    closeMenus(root, event.target);
    const button = event.target.closest("button");
    const owner = button?.closest("button[data-act], [data-roving][data-act]");
    const isRepeat = event.detail > 1 && !button?.hasAttribute("data-repeats");
    if (button && (isRepeat || (kernel.isAhead(button) && !button.hasAttribute("data-repeats")))) return event.preventDefault();
    if (button?.hasAttribute("data-fullscreen")) return document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen();
    if (!owner) return;
    kernel.send(button, owner.dataset.act, owner === button ? [] : [button.dataset.value]);
    if (button.hasAttribute("data-closes")) closeMenus(root, null);
  });
  on("trt-open", ({ target, detail }) => kernel.send(target, target.closest("[data-opens]").dataset.opens, [detail]));
  on("submit", (event) => {
    event.preventDefault();
    const [form, name] = [event.target, event.target.querySelector("[data-name]")];
    if (name && !name.value.trim()) name.focus();
    if (!event.submitter || !kernel.isAhead(event.submitter)) kernel.send(event.submitter ?? form, form.dataset.act, name ? [name.value] : []);
    if (form.hasAttribute("data-closes")) closeMenus(root, null);
  });
  on("input", ({ target }) => {
    if (target.matches("[data-name]")) localStorage.setItem(NAME_KEY, target.value);
    else if (isTyped(target)) kernel.type(target);
  });
  on("change", ({ target }) => {
    if (isTyped(target)) commit(target);
    else kernel.send(target, target.dataset.act, [valueOf(target)]);
  });
  on("keydown", (event) => {
    if (!savesTheNotebook(event)) event.stopPropagation(); // in a notebook, a bare letter is a command
    const { target, key } = event;
    const menu = target.closest(".trt-menu[open]");
    if (key === "Escape" && menu) {
      menu.open = false;
      menu.querySelector("summary").focus();
    } else if (key === "Escape") {
      root.querySelector("[data-escape]")?.click();
    } else if (key === "Enter" && target.matches("textarea") && (event.ctrlKey || event.metaKey)) {
      target.form.requestSubmit(target.form.querySelector("[type=submit]"));
    }
    moveWithinGroup(event);
    keepTabInDialog(event);
  });
}

// After a click, what it opened should be on screen.
function reveal(root) {
  const isStacked = root.offsetHeight > window.innerHeight - 120;
  const target = root.querySelector("[role=dialog]") ?? (isStacked ? root.querySelector(".trt-opened") : root);
  target?.scrollIntoView({ block: "nearest" });
}

function reportWidth(root, kernel) {
  const pane = root.querySelector("[data-fit]");
  const pixels = pane?.clientWidth - 20;
  const isOff = pixels > 0 && Math.abs(pixels - pane.dataset.pixels) > 40;
  // Two views of one lab may differ in width, so each speaks only once.
  if (!isOff || pane.reported === `${pane.dataset.fit} ${pixels}`) return;
  pane.reported = `${pane.dataset.fit} ${pixels}`;
  kernel.send(pane, pane.dataset.fit, [pixels]);
}

export default {
  async render({ model, el }) {
    const carrier = await model.widget_manager.get_model(model.get("_frame").replace("IPY_MODEL_", ""));
    const root = el.appendChild(Object.assign(document.createElement("div"), { className: "trt trt-surface" }));
    root.id = `trt-${Math.random().toString(36).slice(2)}`;
    // JupyterLab may see a key before the lab does, and then goes by this attribute.
    const shield = (event) => root.toggleAttribute("data-lm-suppress-shortcuts", !savesTheNotebook(event));
    window.addEventListener("keydown", shield, true);
    const kernel = connect(model, root);
    listen(root, kernel);
    let trail = [];
    root.addEventListener("focusin", ({ target }) => (trail = [...trail.slice(-20), target]));

    function draw() {
      const frame = JSON.parse(carrier.get("value"));
      const fresh = Object.assign(document.createElement("template"), { innerHTML: frame.html });
      const all = (selector) => [...root.querySelectorAll(selector)];
      const hadFocus = root.contains(document.activeElement);
      const wasClicked = root.querySelector("[aria-busy]");
      const [wanted, current, opened] = ["[data-autofocus]", "[aria-current]", ".trt-opened, [role=dialog]"].map(all);
      kernel.heard(frame.answered);
      morph(root, fresh.content, (control) => kernel.isAhead(control) || control.matches("[data-name]"));
      for (const name of all("[data-name]:not(:focus)")) name.value = localStorage.getItem(NAME_KEY) ?? "";
      if (hadFocus) restoreFocus(root, trail, all("[data-autofocus]").findLast((element) => !wanted.includes(element)));
      setTabStops(root);
      for (const item of all("[aria-current]")) if (!current.includes(item)) bringIntoPane(item);
      if ((wasClicked || (hadFocus && !opened.length)) && all(".trt-opened, [role=dialog]").some((element) => !opened.includes(element))) reveal(root);
      reportWidth(root, kernel);
    }

    let resizing;
    new ResizeObserver(() => {
      clearTimeout(resizing);
      resizing = setTimeout(reportWidth, 300, root, kernel);
    }).observe(root);

    // A colleague may have written to the file in the meantime.
    root.addEventListener("pointerenter", () => model.send({ serial: 0 }));
    carrier.on("change:value", draw);
    draw();
    return () => {
      carrier.off("change:value", draw);
      window.removeEventListener("keydown", shield, true);
    };
  },
};
