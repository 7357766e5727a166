// Sending what the user does to the kernel, and knowing which of it has been answered.

const TYPING_PAUSE_MS = 200;
const BROWSER_KEY = "trtlab:browser";

// The kernel keeps a view and drafts for each browser.
function thisBrowser() {
  if (!localStorage.getItem(BROWSER_KEY)) localStorage.setItem(BROWSER_KEY, Math.random().toString(36).slice(2));
  return localStorage.getItem(BROWSER_KEY);
}

// Checking one radio button unchecks the others of its group.
function isSameControl(first, second) {
  return first === second || (first.type === "radio" && second.type === "radio" && first.name === second.name);
}

// A widget's messages wait for a running cell. A subshell is a thread of the kernel that does not.
// The kernel sends a comm's messages to the thread that last used it, so this opens a comm of its own.
async function cancelPastTheCell(kernel, job) {
  const { subshell_id } = (await kernel.requestCreateSubshell({}).done).content;
  const id = `trtlab-${Date.now()}`;
  const header = { date: new Date().toISOString(), msg_id: id, msg_type: "comm_open", session: kernel.clientId, username: kernel.username, version: "5.3", subshell_id };
  const content = { comm_id: id, target_name: "trtlab.cancel", data: { job } };
  await kernel.sendShellMessage({ channel: "shell", header, content, parent_header: {}, metadata: {}, buffers: [] }, false, true).done;
  kernel.requestDeleteSubshell({ subshell_id });
}

function connect(model, root) {
  const sent = new Map(); // for each element, its last message
  const browser = thisBrowser();
  let serial = 0;
  let answered = 0;
  let typing = null;

  // A quiet message leaves what the lab last said on screen.
  function send(element, act, values, quiet = false) {
    const { kernel } = model.widget_manager;
    if (element.dataset.cancels && kernel?.supportsSubshells && kernel.status === "busy") return cancelPastTheCell(kernel, element.dataset.cancels);
    if (typing) flush();
    serial = Math.max(serial + 1, Date.now());
    sent.set(element, serial);
    if (element.matches("button")) element.setAttribute("aria-busy", "true");
    root.classList.add("trt-waiting");
    model.send({ act, values, serial, browser, quiet });
  }

  function flush() {
    const { control, timer } = typing;
    clearTimeout(timer);
    typing = null;
    send(control, control.dataset.act, [control.value], true);
  }

  return {
    send,
    browser,
    askForNews: () => model.send({ serial: 0, browser }),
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
