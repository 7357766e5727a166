// A parameter's values as chips, with a field for others. The kernel decides what each click means.
export default {
  render({ model, el }) {
    const make = (tag, className, text = "") => Object.assign(document.createElement(tag), { className, textContent: text });
    const name = make("label", "trt-name");
    const chips = make("span", "trt-chips");
    const field = Object.assign(make("input", "trt-other"), { placeholder: "other…" });
    const error = make("div", "trt-message error");
    const values = make("div", "trt-choices");
    field.setAttribute("aria-label", `another value of ${model.get("name")}`);
    field.addEventListener("keydown", (event) => event.key === "Enter" && model.send({ add: field.value }));
    field.addEventListener("blur", () => field.value.trim() && model.send({ add: field.value }));
    field.addEventListener("input", () => !field.value && model.send({ add: "" }));
    model.on("msg:custom", () => (field.value = ""));
    values.append(chips, field, error);
    el.append(name, values);
    el.classList.add("trt", "trt-param");
    el.dataset.param = model.get("name");
    const draw = () => {
      const chosen = model.get("chosen");
      name.replaceChildren(model.get("name"), make("small", "", chosen.length > 1 ? "axis" : "fixed"));
      name.title = model.get("doc");
      name.classList.toggle("trt-is-axis", chosen.length > 1);
      chips.replaceChildren(
        ...model.get("labels").map((label, index) => {
          const chip = Object.assign(make("button", "trt-chip", label), { title: label });
          chip.setAttribute("aria-pressed", chosen.includes(index));
          chip.onclick = (event) => model.send(event.shiftKey ? { only: index } : { toggle: index });
          return chip;
        }),
      );
      error.textContent = model.get("error");
      error.hidden = !model.get("error");
    };
    for (const trait of ["labels", "chosen", "error"]) model.on(`change:${trait}`, draw);
    draw();
  },
};
