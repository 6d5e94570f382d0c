// The shop works without this. It keeps pages up to date, and forgives a hurried hand.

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
const place = `scroll:${location.pathname}`;
addEventListener("submit", () => sessionStorage.setItem(place, scrollY));
if (place in sessionStorage) scrollTo(0, sessionStorage.getItem(place));
sessionStorage.clear();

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

// The cart is saved as it is edited, one request at a time, and its fields are left alone.
const cart = document.getElementById("cart");
if (cart) {
  let saves = Promise.resolve();
  let unsaved = 0;
  const leave = (navigate) => new Promise(() => navigate()); // Never ends, so nothing follows it.

  const save = async () => {
    if (cart.querySelector("[name=quantity]:invalid")) return;
    const body = new FormData(cart);
    const response = await fetch(cart.dataset.save, { method: "POST", body, keepalive: true });
    if (!response.ok) {
      // Sent again as a plain form, it brings the page that says what is wrong.
      cart.action = cart.dataset.save;
      return leave(() => cart.submit());
    }
    const page = await parse(response);
    const next = page.getElementById("cart");
    if (!next) return leave(() => location.reload());
    cart.action = next.action;
    cart.elements.shown.value = next.elements.shown.value;
    for (const part of document.querySelectorAll("[data-follows-cart]")) {
      const fresh = page.getElementById(part.id); // A line set to zero has none.
      if (fresh) part.replaceChildren(...fresh.childNodes);
      else if (part.matches(".amount")) part.textContent = "$0.00";
    }
  };

  cart.addEventListener("change", () => {
    unsaved++;
    saves = saves.then(save).catch(console.warn).then(() => unsaved--);
  });

  addEventListener("submit", (event) => {
    if (!unsaved) return;
    event.preventDefault();
    saves.then(() => setTimeout(() => event.target.requestSubmit(event.submitter)));
  });

  // Enter in a quantity saves it. It must not place the order.
  cart.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.name !== "quantity") return;
    event.preventDefault();
    if (event.target.reportValidity()) cart.dispatchEvent(new Event("change"));
  });
}
