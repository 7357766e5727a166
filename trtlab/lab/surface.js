// Shows the frames that the kernel draws, and reports what the user does. Idiomorph, focus.js and kernel.js come first.
//
// data-act     on a button or around a map's cells: called on a click
//              on a form: called on Enter or its button, with the user's name if it has a field for that
//              on any other control: called with its value as that changes
// data-commit  on a text field: called with its value on Enter, or when the field is left
// data-opens   around a model's picture: called with the name of the node that is clicked there
// data-fit     on a map's pane: called with the room that the map has, where that is far from data-pixels
// data-cancels on a button: the job that it cancels, even while a cell runs
// data-signed  on a button: its call also gets the user's name

const NAME_KEY = "trtlab:name";

const MESSAGES = ".trt-said, .trt-problem, .trt-checked > div > .trt-verdict";
const [AROUND_MAP_PIXELS, STACKED_MAP_PIXELS] = [100, 320];
const CUT_OFF = "This lab has lost its kernel. If that was restarted, run the lab's cell again. Its runs and notes are saved.";

const BROWSERS_OWN = new Set(["tabindex", "open", "aria-busy"]);

// Idiomorph tells elements apart by their ids. One with another key, or within such a one, is another element.
function giveIds(frame, prefix) {
  const counts = new Map();
  for (const element of frame.querySelectorAll("[data-key], [data-act], details, label")) {
    const { key, act } = (element.matches("label") ? element.querySelector("input, select") : element).dataset;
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

function savesTheNotebook(event) {
  return (event.ctrlKey || event.metaKey) && event.key === "s";
}

function closeMenus(root, except) {
  for (const menu of root.querySelectorAll(".trt-menu[open]")) if (!menu.contains(except)) menu.open = false;
}

function valuesOfClick(event, button, owner) {
  if (button.hasAttribute("data-signed")) return [localStorage.getItem(NAME_KEY) ?? ""];
  if (owner === button) return [];
  const share = event.target.closest("[data-opens-case]");
  return share ? [button.dataset.value, Number(share.dataset.opensCase)] : [button.dataset.value];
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
    kernel.send(button, owner.dataset.act, valuesOfClick(event, button, owner));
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
    stepThroughOptions(event);
    keepTabInDialog(event);
  });
}

// After a click, what it opened should be on screen.
function reveal(root) {
  const isStacked = root.offsetHeight > window.innerHeight - 120;
  const target = root.querySelector("[role=dialog]") ?? (isStacked ? root.querySelector(".trt-opened") : root);
  target?.scrollIntoView({ block: "nearest" });
}

// A message may be drawn far from the control that it answers.
function revealMessages(root, earlier) {
  const fresh = [...root.querySelectorAll(MESSAGES)].filter((message) => earlier.get(message) !== message.textContent);
  for (const message of fresh) message.scrollIntoView({ block: "nearest" });
}

function roomOf(pane) {
  const isStacked = getComputedStyle(pane.parentElement).display === "block";
  const share = pane.querySelector(".trt-listing") ? 0.55 : 1;
  return [pane.clientWidth - 20, isStacked ? STACKED_MAP_PIXELS : Math.round(pane.clientHeight * share) - AROUND_MAP_PIXELS];
}

function reportRoom(root, kernel) {
  const pane = root.querySelector("[data-fit]");
  if (!pane?.clientWidth) return;
  const [room, assumed] = [roomOf(pane), JSON.parse(pane.dataset.pixels)];
  const isOff = room.some((pixels, side) => pixels < assumed[side] - 10 || pixels > assumed[side] + 60);
  // Two windows of one browser may differ in size, so each speaks only once.
  if (!isOff || pane.reported === `${pane.dataset.fit} ${room}`) return;
  pane.reported = `${pane.dataset.fit} ${room}`;
  kernel.send(pane, pane.dataset.fit, room, true);
}

export default {
  async render({ model, el }) {
    const carrier = await model.widget_manager.get_model(model.get("_frame").replace("IPY_MODEL_", ""));
    const notice = el.appendChild(Object.assign(document.createElement("div"), { className: "trt trt-message error trt-cut-off", role: "alert", textContent: CUT_OFF }));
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
      if (frame.browser !== null && frame.browser !== kernel.browser) return;
      const fresh = Object.assign(document.createElement("template"), { innerHTML: frame.html });
      const all = (selector) => [...root.querySelectorAll(selector)];
      const hadFocus = root.contains(document.activeElement);
      const wasClicked = root.querySelector("[aria-busy]");
      const [wanted, current, opened] = ["[data-autofocus]", "[aria-current]", ".trt-opened, [role=dialog]"].map(all);
      const said = new Map(all(MESSAGES).map((message) => [message, message.textContent]));
      const wasWaiting = root.classList.contains("trt-waiting");
      const focus = hadFocus && focusNow();
      kernel.heard(frame.answered);
      morph(root, fresh.content, (control) => kernel.isAhead(control) || control.matches("[data-name]"));
      for (const name of all("[data-name]:not(:focus)")) name.value = localStorage.getItem(NAME_KEY) ?? "";
      if (hadFocus) restoreFocus(root, focus, trail, all("[data-autofocus]").findLast((element) => !wanted.includes(element)));
      setTabStops(root);
      for (const item of all("[aria-current]")) if (!current.includes(item) && !item.closest(".trt-depth")) bringIntoPane(item);
      if ((wasClicked || (hadFocus && !opened.length)) && all(".trt-opened, [role=dialog]").some((element) => !opened.includes(element))) reveal(root);
      if (wasWaiting) revealMessages(root, said);
      reportRoom(root, kernel);
    }

    function showWhetherLive() {
      notice.hidden = carrier.comm_live;
      root.inert = !carrier.comm_live;
      if (carrier.comm_live) kernel.askForNews();
    }

    let resizing;
    new ResizeObserver(() => {
      clearTimeout(resizing);
      resizing = setTimeout(reportRoom, 300, root, kernel);
    }).observe(root);

    // A colleague may have written to the file in the meantime.
    root.addEventListener("pointerenter", () => carrier.comm_live && kernel.askForNews());
    carrier.on("change:value", draw);
    carrier.on("comm_live_update", showWhetherLive);
    root.textContent = "Waiting for the kernel…"; // for as long as the only frame is another browser's
    draw();
    showWhetherLive();
    return () => {
      carrier.off("change:value", draw);
      carrier.off("comm_live_update", showWhetherLive);
      window.removeEventListener("keydown", shield, true);
    };
  },
};
