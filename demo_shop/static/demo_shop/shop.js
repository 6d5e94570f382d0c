// The shop works without scripts. This one keeps pages up to date, and forgives a hurried hand.

const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// A double click presses one button. The server answers a repeat on the same one, except where
// it cannot tell a repeat from a second wish: those are marked data-once.
let pressed;
addEventListener("click", (event) => {
  const button = event.target.closest("button, a");
  if (!button) return;
  if (event.detail < 2) pressed = button;
  else if (button !== pressed || "once" in button.dataset) event.preventDefault();
});

// Reloading a form's answer fetches the page, rather than sending the form again.
history.replaceState(null, "");

// A form that leads back to its own page keeps the reader's place.
addEventListener("submit", () => (sessionStorage.place = `${location.pathname} ${scrollY}`));
const [path, height] = sessionStorage.place?.split(" ") ?? [];
if (path === location.pathname) scrollTo(0, height);
sessionStorage.removeItem("place");

const timer = document.querySelector("[data-seconds-left]");
if (timer) {
  // Counted from the server's figure, as this computer's clock may be wrong.
  const deadline = Date.now() + 1000 * timer.dataset.secondsLeft;
  const tick = () => {
    const left = Math.max(0, Math.ceil((deadline - Date.now()) / 1000));
    timer.textContent = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`;
    if (left) setTimeout(tick, 100);
    else location.reload();
  };
  tick();
}

const holder = document.getElementById("holder");
if (holder) {
  const refresh = async () => {
    const fresh = await fetch(location.href, { signal: AbortSignal.timeout(3000) })
      .then(parse)
      .then((page) => page.getElementById("holder").childNodes)
      .catch(() => document.getElementById("no-answer").content.cloneNode(true).childNodes);
    holder.replaceChildren(...fresh);
    setTimeout(refresh, 1000);
  };
  setTimeout(refresh, 1000);
}
