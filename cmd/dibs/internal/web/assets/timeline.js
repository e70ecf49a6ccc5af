"use strict";

const timeline = {
  // wanted is a digest of the holds that it is to have, and shown says which holds and address it has.
  wanted: "",
  shown: "",
  // read is the query string and the time of the rows on the page, or null while there are none.
  read: null,
  // Reading a long history is slow, so it rests in proportion.
  restsUntil: 0,
  loading: false,
  // picked is the row or the bar that the line at the foot speaks of.
  picked: null,

  async refresh() {
    const search = location.search;
    const key = `${this.wanted} ${search} ${Math.floor(Date.now() / 30000)}`;
    if (!this.wanted || key === this.shown || this.loading || performance.now() < this.restsUntil) return;
    const began = performance.now();
    this.loading = true;
    try {
      this.show(await this.fetchRows(search), search);
      this.shown = key;
      this.restsUntil = performance.now() + Math.min(9 * (performance.now() - began), 10000);
    } catch (error) {
      this.fail(error.message, search);
      this.shown = "";
      this.restsUntil = performance.now() + 1000;
    }
    this.loading = false;
    if (location.search !== search) {
      this.restsUntil = 0;
      this.refresh();
    }
  },

  async fetchRows(search) {
    const response = await fetch(`timeline${search}`, { signal: AbortSignal.timeout(40000) }).catch(() => null);
    if (!response) throw new Error("dibs web does not answer");
    const text = await response.text();
    if (!response.ok) throw new Error(text.slice(0, 500));
    return parse(text);
  },

  show(rows, search) {
    morph(byId("tracks"), rows);
    this.read = { search, at: new Date() };
    byId("outdated").hidden = true;
    this.pick(this.picked?.isConnected ? this.picked : null);
  },

  // Rows of another period or search would pass for the answer to this one.
  fail(reason, search) {
    let text = `Last known at ${this.read?.at.toLocaleTimeString()}: ${reason}`;
    if (this.read?.search !== search) {
      text = `Not known now: ${reason}`;
      byId("tracks").textContent = "Who had the cards is unknown.";
      this.read = null;
      this.pick(null);
    }
    this.say("outdated", text);
    byId("outdated").hidden = false;
  },

  // A screen reader repeats a text that is set again.
  say(id, text) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  },

  pick(element) {
    this.picked?.classList.remove("picked");
    this.picked = element;
    if (!element) return this.say("picked", "Point at a bar, tap it, or use Tab and the arrow keys, to see whose it is.");
    element.classList.add("picked");
    const row = element.closest(".line");
    if (element !== row) return this.say("picked", `${row.ariaLabel}: ${element.textContent}`);
    const totals = [...row.querySelectorAll(".fill, bdi")].map((part) => part.textContent).join(", ");
    const load = row.querySelector(".plot title")?.textContent ?? "Its load was not measured";
    this.say("picked", `${row.ariaLabel}: ${totals}. ${load}.`);
  },

  // A bar can be too thin for a finger, so the nearest one will do.
  point({ target, clientX, clientY }) {
    const row = target.closest(".line");
    if (!row) return;
    if (target.nodeName === "rect") return this.pick(target);
    let nearest = row;
    let least = 24;
    for (const bar of target.closest(".bars")?.querySelectorAll("rect") ?? []) {
      const box = bar.getBoundingClientRect();
      const across = Math.max(box.left - clientX, clientX - box.right, 0);
      const down = Math.max(box.top - clientY, clientY - box.bottom, 0);
      const distance = across + down / 4;
      if (distance < least) [nearest, least] = [bar, distance];
    }
    this.pick(nearest);
  },

  press(event) {
    const row = event.target.closest(".line");
    if (!row || event.altKey || event.ctrlKey || event.metaKey) return;
    const bars = [...row.querySelectorAll("rect")];
    const at = bars.indexOf(this.picked);
    const bar = { ArrowRight: bars[at + 1], ArrowLeft: at < 0 ? bars.at(-1) : bars[at - 1], Home: bars[0], End: bars.at(-1), Escape: row };
    const neighbour = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling };
    if (event.key in bar) {
      event.preventDefault();
      this.pick(bar[event.key] ?? this.picked);
    } else if (neighbour[event.key]?.matches(".line")) {
      event.preventDefault();
      neighbour[event.key].focus();
    }
  },

  start() {
    const tracks = byId("tracks");
    this.pick(null);
    tracks.addEventListener("pointermove", (event) => this.point(event));
    tracks.addEventListener("click", (event) => this.point(event));
    tracks.addEventListener("keydown", (event) => this.press(event));
    tracks.addEventListener("focusin", ({ target }) => {
      if (!target.contains(this.picked)) this.pick(target.closest(".line"));
    });
  },
};

timeline.start();
