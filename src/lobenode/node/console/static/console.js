for (const viewer of document.querySelectorAll(".viewer")) {
  const lobes = viewer.querySelector("[type=checkbox]");
  for (const figure of viewer.querySelectorAll("figure")) {
    const image = figure.querySelector("img");
    const slider = figure.querySelector("input");
    // One request at a time, so that a fast scroll skips slices instead of queueing them.
    const show = () => {
      const path = `${viewer.dataset.slices}/${figure.dataset.plane}/${slider.value}`;
      const wanted = lobes.checked ? path : `${path}?lobes=false`;
      if (image.complete && image.getAttribute("src") !== wanted) image.src = wanted;
    };
    image.addEventListener("load", show);
    slider.addEventListener("input", show);
    lobes.addEventListener("change", show);
    image.addEventListener("wheel", (event) => {
      event.preventDefault();
      slider.stepUp(Math.sign(event.deltaY));
      show();
    });
  }
}

for (const form of document.querySelectorAll("form[data-ask]")) {
  form.addEventListener("submit", (event) => confirm(form.dataset.ask) || event.preventDefault());
}

for (const form of document.querySelectorAll("form[data-slow]")) {
  const button = form.querySelector("button");
  if (!button) continue;
  const label = button.textContent;
  form.addEventListener("submit", () => Object.assign(button, { disabled: true, textContent: "Working…" }));
  addEventListener("pageshow", () => Object.assign(button, { disabled: false, textContent: label }));
}

document.querySelector("[data-print]")?.addEventListener("click", () => print());

document.querySelector("[data-back]")?.addEventListener("click", (event) => {
  if (history.length > 1) {
    event.preventDefault();
    history.back();
  }
});
