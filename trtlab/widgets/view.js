// Shows HTML that trtlab's templates made, and reports clicks on anything with data-pick.
export default {
  render({ model, el }) {
    el.classList.add("trt");
    const scrollers = () => [...el.querySelectorAll(".trt-cases, .trt-facets")];
    const draw = () => {
      const positions = scrollers().map((each) => [each.scrollLeft, each.scrollTop]);
      el.innerHTML = model.get("html");
      scrollers().forEach((each, index) => positions[index] && each.scrollTo(...positions[index]));
    };
    const pick = (event) => {
      const target = event.target.closest("[data-pick]");
      if (target) model.send({ pick: Number(target.dataset.pick) });
    };
    // A redraw during a scan can replace a cell between press and release, and then no click fires.
    el.addEventListener("pointerdown", (event) => event.button === 0 && pick(event));
    el.addEventListener("click", (event) => event.detail === 0 && pick(event));
    model.on("change:html", draw);
    draw();
  },
};
