"use strict";

const TICKS = "distlock.ticks:";
const CONFIRMED = "distlock.confirmed";

// A second click would cancel the first one's answer.
function sendOnce(form) {
  let sent = false;
  form.addEventListener("submit", (event) => {
    if (sent) event.preventDefault();
    sent = true;
    sessionStorage.setItem(CONFIRMED, "true");
    setTimeout(() => (sent = false), 5000); // The user may have stopped the request.
  });
}

// A confirmation that did not come back with a question has used up the ticks.
function forgetUsedTicks(isAsked) {
  if (sessionStorage.getItem(CONFIRMED) && !isAsked) {
    for (const key of Object.keys(sessionStorage)) {
      if (key.startsWith(TICKS)) sessionStorage.removeItem(key);
    }
  }
  sessionStorage.removeItem(CONFIRMED);
}

// Ticks outlast their rows, and a search, a sort or a turn of the page.
// Returns a function that shows them again after a refresh.
function keepSelection(live) {
  const key = TICKS + location.pathname;
  // A checkbox's value has the holder's token, so a tick never passes to the next holder.
  const selected = new Map(JSON.parse(sessionStorage.getItem(key)));
  const notice = document.getElementById("distlock-absent");
  const checkboxes = () => [...live.querySelectorAll("input.action-select")];
  const absent = () => {
    const shown = new Set(checkboxes().map((box) => box.value));
    return [...selected.keys()].filter((value) => !shown.has(value));
  };

  function show() {
    const boxes = checkboxes();
    for (const box of boxes) box.checked = selected.has(box.value);
    const all = live.querySelector("#action-toggle");
    if (all) {
      all.checked = boxes.every((box) => box.checked);
      all.indeterminate = !all.checked && boxes.some((box) => box.checked);
    }
    const button = live.querySelector("#distlock-act");
    if (button) {
      button.disabled = selected.size === 0;
      button.hidden = selected.size === 0 && !all;
      button.lastElementChild.textContent = selected.size ? ` (${selected.size})` : "";
    }
    const values = absent();
    notice.hidden = !(button && values.length);
    notice.querySelector("bdi").textContent = values.map((value) => selected.get(value)).join(", ");
    const field = notice.querySelector("input");
    Object.assign(field, { name: field.dataset.name, value: values.join(" ") });
    sessionStorage.setItem(key, JSON.stringify([...selected]));
  }

  live.addEventListener("change", ({ target }) => {
    for (const box of target.id === "action-toggle" ? checkboxes() : [target]) {
      if (target.checked) selected.set(box.value, box.dataset.name);
      else selected.delete(box.value);
    }
    show();
  });
  notice.querySelector("button").addEventListener("click", () => {
    for (const value of absent()) selected.delete(value);
    show();
  });
  for (const box of checkboxes()) if (box.checked) selected.set(box.value, box.dataset.name);
  show();
  return show;
}

// Keeps the element current without disturbing whoever is working in it, and says if it is not.
function keepCurrent(live, onReplaced) {
  const SLOW_MS = 3000;
  const PATIENCE_MS = 20000;
  const control = document.getElementById("distlock-refresh");
  const stateOf = (content) => (content.querySelector("#distlock-outage") ? "outage" : "live");
  let paused = sessionStorage.getItem("distlock.paused") === "true";
  let state = stateOf(live);
  let pressing = false;

  function hasSelectedText() {
    const text = getSelection();
    return !text.isCollapsed && text.containsNode(live, true);
  }

  function show(next = state) {
    state = next;
    if (pressing) return; // A longer status could move the rows under the pointer.
    const shown = paused ? "paused" : state === "live" && hasSelectedText() ? "selecting" : state;
    control.dataset.state = shown;
    for (const part of control.querySelectorAll("[data-when]")) {
      part.hidden = !part.dataset.when.split(" ").includes(shown);
    }
    control.hidden = false;
  }

  function replace(content) {
    const identify = (element) => element.id || element.href || element.value;
    const focused = live.contains(document.activeElement) && identify(document.activeElement);
    for (const stack of live.querySelectorAll("details")) {
      content.getElementById(stack.id)?.toggleAttribute("open", stack.open);
    }
    live.replaceChildren(content);
    onReplaced();
    [...live.querySelectorAll("a, input, button, summary")]
      .find((element) => identify(element) === focused)
      ?.focus({ preventScroll: true });
  }

  async function refresh() {
    const response = await fetch(location.href, {
      headers: { "Distlock-Refresh": "1" },
      cache: "no-store",
      redirect: "manual", // To the login page, once the session has ended.
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (response.type === "opaqueredirect" || response.status === 403) return "refused";
    if (!response.ok) return "stale";
    const parsed = document.createElement("template");
    parsed.innerHTML = await response.text();
    const next = stateOf(parsed.content);
    // Replacing the rows would swallow a click, or lose the text that is being copied.
    if (!paused && !pressing && !hasSelectedText()) replace(parsed.content);
    return next;
  }

  // One request at a time, so that a slow server is not given more to do.
  function schedule() {
    setTimeout(async () => {
      if (!paused && !document.hidden) {
        const slow = setTimeout(() => state === "live" && show("stale"), SLOW_MS);
        show(await refresh().catch(() => "stale"));
        clearTimeout(slow);
      }
      schedule();
    }, control.dataset.seconds * 1000);
  }

  live.addEventListener("pointerdown", () => (pressing = true));
  for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
    document.addEventListener(type, () => {
      pressing = false;
      setTimeout(show);
    });
  }
  document.addEventListener("selectionchange", () => show());
  control.querySelector("button").addEventListener("click", () => {
    paused = !paused;
    sessionStorage.setItem("distlock.paused", paused);
    show();
  });
  show();
  schedule();
}

document.addEventListener("DOMContentLoaded", () => {
  const question = document.querySelector(".distlock-confirm");
  if (question) sendOnce(question);
  forgetUsedTicks(Boolean(question));
  // Back would find a POST here, and the browser would show an error in its place.
  const address = document.querySelector(".distlock[data-address]")?.dataset.address;
  if (address) history.replaceState(null, "", address);
  const live = document.getElementById("distlock-live");
  if (live) keepCurrent(live, keepSelection(live));
});
