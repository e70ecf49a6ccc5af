"use strict";

// The address says what the page shows, so that a link can be shared. The server reads it, and does the searching.

const periods = document.querySelectorAll(".periods button");

function followAddress() {
  const query = new URLSearchParams(location.search);
  for (const button of periods) button.setAttribute("aria-pressed", button.value === (query.get("period") ?? "day"));
  byId("timeline").hidden = byId("sections").hidden = query.has("job");
  timeline.restsUntil = 0;
  listen();
}

// change takes new values for the address. An empty one is left out.
function change(values) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(values)) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(history.state, "", address);
  followAddress();
}

function afterAPause(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 120);
  };
}

byId("filter").value = new URLSearchParams(location.search).get("q") ?? "";
byId("filter").addEventListener("input", afterAPause(() => {
  change({ q: byId("filter").value.trim(), job: "", queue: "", running: "", finished: "", tasks: "" });
}));
for (const button of periods) button.addEventListener("click", () => change({ period: button.value }));

// The page is empty when the browser would scroll to its place. So it is kept there as it fills, until its reader takes over.
const place = history.state ?? { id: decodeURIComponent(location.hash.slice(1)), top: null };
const keeper = new ResizeObserver(() => {
  const target = byId(place.id);
  target?.scrollIntoView();
  if (target && place.top !== null) scrollBy(0, target.getBoundingClientRect().top - place.top);
});
keeper.observe(document.querySelector("main"));

const notePlace = afterAPause(() => {
  const section = [...document.querySelectorAll("main section[id]")].find((s) => s.getBoundingClientRect().bottom > 0);
  if (section) history.replaceState({ id: section.id, top: section.getBoundingClientRect().top }, "");
});

function takeOver() {
  keeper.disconnect();
  addEventListener("scroll", notePlace, { passive: true });
}

for (const event of ["wheel", "touchstart", "pointerdown", "keydown", "hashchange"]) addEventListener(event, takeOver, { passive: true });

followAddress();
