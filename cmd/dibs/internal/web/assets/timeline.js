"use strict";

const timeline = {
  // wanted and shown say which holds and address it is to have, and has. Reading a long history is slow, so it rests in proportion.
  wanted: "",
  shown: "",
  restsUntil: 0,
  loading: false,

  async refresh() {
    const key = `${this.wanted} ${location.search} ${Math.floor(Date.now() / 30000)}`;
    if (!this.wanted || key === this.shown || this.loading || performance.now() < this.restsUntil) return;
    const began = performance.now();
    this.loading = true;
    try {
      const response = await fetch(`timeline${location.search}`);
      if (response.ok) {
        morph(byId("tracks"), parse(await response.text()));
        this.shown = key;
      }
    } catch {
      // The banner says what is wrong.
    }
    this.loading = false;
    this.restsUntil = performance.now() + 9 * (performance.now() - began);
  },
};

byId("timeline").addEventListener("pointerover", ({ target }) => {
  if (target.nodeName === "rect") byId("picked").textContent = `${target.closest(".line").firstElementChild.textContent}: ${target.textContent}`;
});
