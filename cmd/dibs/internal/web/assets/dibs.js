"use strict";

// The server sends markup that it has escaped. This file only puts it in place, with its times in the viewer's zone.

const byId = (id) => document.getElementById(id);

const moment = new Intl.DateTimeFormat(undefined, { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" });

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const time of template.content.querySelectorAll("time")) time.textContent = moment.format(new Date(time.dateTime));
  // A link to another view keeps the period.
  const period = new URLSearchParams(location.search).get("period");
  for (const link of period ? template.content.querySelectorAll("a") : []) {
    const address = new URL(link.getAttribute("href"), location);
    address.searchParams.set("period", period);
    link.href = address;
  }
  return template.content.firstElementChild;
}

// morph changes only what differs, so a command that is being selected stays selected.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes];
  const freshes = [...fresh.childNodes];
  freshes.forEach((child, i) => (olds[i] ? morph(olds[i], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

// knownAt is when the lab was as the page shows it, by performance.now, or null if that is unknown.
let knownAt = null;

// A page that is not live must not look it: a card that it shows as free may not be.
function complain(problem) {
  const text = problem && `Not live: ${problem}.`;
  if (byId("complaint").textContent !== text) byId("complaint").textContent = text;
  byId("problem").hidden = !problem;
  document.body.classList.toggle("stale", Boolean(problem));
  showAge();
}

function showAge() {
  const seconds = Math.round((performance.now() - knownAt) / 1000);
  const [size, unit] = [[3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  byId("age").textContent = knownAt === null ? "" : `This is the last known state, from ${Math.floor(seconds / size)} ${unit} ago.`;
}

function show({ parts, problem, age, holds }) {
  const page = byId("parts");
  const ids = new Set(parts.map((part) => part.id));
  [...page.children].filter((section) => !ids.has(section.id)).forEach((section) => section.remove());
  parts.forEach(({ id, html }, i) => {
    const section = byId(id) ?? parse(html);
    if (section.isConnected && html) morph(section, parse(html));
    if (page.children[i] !== section) page.insertBefore(section, page.children[i] ?? null);
  });
  knownAt = age === null ? null : performance.now() - 1000 * age;
  complain(problem);
  const alerts = document.querySelectorAll(".alerts .word").length;
  document.title = alerts ? `(${alerts}) dibs` : "dibs";
  timeline.wanted = holds;
  if (!byId("timeline").hidden) timeline.refresh();
}

// The server speaks at least once a second, so silence is a fault too.
const patience = 6000;
let events, watchdog;

function expect(complaint) {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    complain(complaint);
    listen();
  }, patience);
}

// A hidden tab lets go, so that nobody's cards are probed for it.
function listen() {
  events?.close();
  clearTimeout(watchdog);
  if (document.hidden) return complain("the page was in the background");
  events = new EventSource(`events${location.search}`);
  events.onmessage = (event) => {
    expect("dibs web has stopped answering");
    show(JSON.parse(event.data));
  };
  events.onerror = () => complain("dibs web cannot be reached, or has a new token");
  expect("dibs web cannot be reached, or has a new token");
}

document.addEventListener("visibilitychange", listen);
setInterval(() => byId("problem").hidden || showAge(), 1000);
