// Keeps #distlock-live current without disturbing whoever is working in it.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const live = document.getElementById("distlock-live");
  if (!live) return;
  const control = document.getElementById("distlock-refresh");
  const PATIENCE_MS = 20000;

  // A checkbox's value has the holder's token, so a lock that changes hands loses its tick.
  const selected = new Set();
  let paused = sessionStorage.getItem("distlock.paused") === "true";
  let stale = false;
  let pressing = false;

  const checkboxes = () => [...live.querySelectorAll("input[name=holder]")];

  function showSelection() {
    const boxes = checkboxes();
    for (const box of boxes) box.checked = selected.has(box.value);
    const count = boxes.filter((box) => box.checked).length;
    const all = live.querySelector("#action-toggle");
    if (!all) return;
    all.checked = count === boxes.length;
    all.indeterminate = count > 0 && !all.checked;
    const button = live.querySelector("#distlock-release");
    button.disabled = count === 0;
    button.lastElementChild.textContent = count ? ` (${count})` : "";
  }

  function showState() {
    const state = paused ? "paused" : stale ? "stale" : "live";
    control.dataset.state = state;
    for (const part of control.querySelectorAll("[data-when]")) {
      part.hidden = !part.dataset.when.includes(state);
    }
    control.hidden = false;
  }

  // Replacing the rows would swallow a click, or lose the text that is being copied.
  function isInUse() {
    const text = getSelection();
    return pressing || (!text.isCollapsed && live.contains(text.anchorNode));
  }

  function replace(html) {
    const identify = (element) => element.id || element.href || element.value;
    const focused = live.contains(document.activeElement) && identify(document.activeElement);
    const scrolled = live.querySelector(".results")?.scrollLeft;
    live.innerHTML = html;
    showSelection();
    live.querySelector(".results")?.scrollTo(scrolled, 0);
    [...live.querySelectorAll("a, input, button")]
      .find((element) => identify(element) === focused)
      ?.focus({ preventScroll: true });
  }

  async function refresh() {
    try {
      const response = await fetch(location.href, {
        headers: { "Distlock-Refresh": "1" },
        cache: "no-store",
        redirect: "error", // To the login page, once the session has ended.
        signal: AbortSignal.timeout(PATIENCE_MS),
      });
      const html = await response.text();
      stale = !response.ok;
      if (response.ok && !paused && !isInUse()) replace(html);
    } catch {
      stale = true;
    }
    showState();
  }

  // One request at a time, so that a slow server is not given more to do.
  function schedule() {
    setTimeout(async () => {
      if (!paused && !document.hidden) await refresh();
      schedule();
    }, control.dataset.seconds * 1000);
  }

  live.addEventListener("change", ({ target }) => {
    for (const box of target.id === "action-toggle" ? checkboxes() : [target]) {
      if (target.checked) selected.add(box.value);
      else selected.delete(box.value);
    }
    showSelection();
  });
  live.addEventListener("pointerdown", () => (pressing = true));
  for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
    document.addEventListener(type, () => (pressing = false));
  }
  control.querySelector("button").addEventListener("click", () => {
    paused = !paused;
    sessionStorage.setItem("distlock.paused", paused);
    showState();
  });

  for (const box of checkboxes()) if (box.checked) selected.add(box.value);
  showSelection();
  showState();
  schedule();
});
