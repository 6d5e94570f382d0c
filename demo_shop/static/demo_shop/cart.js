// Changes to the cart are sent one at a time, while the page stays, so that no click is lost.

const offline = document.getElementById("offline");
let saves = Promise.resolve();
let unsaved = 0;

const enqueue = (save) => {
  unsaved++;
  saves = saves.then(save).catch(() => (offline.hidden = false)).then(() => unsaved--);
};

const leave = (navigate) => new Promise(() => navigate()); // Never ends, so nothing follows it.
addEventListener("pageshow", (event) => event.persisted && location.reload()); // Back starts anew.

// Posts a form, and brings this page up to date from the one that answers, which it returns.
const send = async (form, url) => {
  const [body, signal] = [new FormData(form), AbortSignal.timeout(30_000)];
  const response = await fetch(url, { method: "POST", body, signal, keepalive: true });
  if (!response.ok) {
    if (response.redirected) return leave(() => location.reload());
    form.action = url; // Sent again as a plain form, it brings the page that says what is wrong.
    return leave(() => form.submit());
  }
  const page = await parse(response);
  for (const part of document.querySelectorAll("[data-follows-cart]")) {
    const fresh = page.getElementById(part.id); // A line set to zero has none.
    if (!fresh && part.matches(".amount")) part.textContent = "$0.00";
    // A button that is replaced would lose the focus, or a click that has begun.
    if (fresh && !fresh.isEqualNode(part)) part.replaceChildren(...fresh.childNodes);
  }
  offline.hidden = true;
  return page;
};

for (const form of document.querySelectorAll(".products form")) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    event.stopPropagation();
    // A finger's second tap is not reported as half of a double click.
    event.submitter.animate({ pointerEvents: ["none", "none"], opacity: [0.35, 1] }, 500);
    enqueue(async () => {
      const page = await send(form, form.action);
      for (const message of document.querySelectorAll("[role=status]")) message.remove();
      offline.before(...page.querySelectorAll("[role=status]"));
    });
  });
}

// Links and other forms wait for the changes.
const afterSaves = (event, repeat) => {
  if (!unsaved) return;
  event.preventDefault();
  saves.then(() => setTimeout(repeat));
};
addEventListener("submit", (event) => {
  afterSaves(event, () => event.target.requestSubmit(event.submitter));
});
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) afterSaves(event, () => link.click());
});

const cart = document.getElementById("cart");
if (cart) {
  const { email, shown } = cart.elements;

  // The tab remembers the address until the shop has it, as an outage or a refusal would lose it.
  email.value = sessionStorage.email ?? email.value;
  email.addEventListener("input", () => (sessionStorage.email = email.value));

  const save = async () => {
    if (cart.querySelector("[name=quantity]:invalid")) return;
    const next = (await send(cart, cart.dataset.save)).getElementById("cart");
    if (!next) return leave(() => location.reload());
    cart.action = next.action;
    shown.value = next.elements.shown.value;
    if (sessionStorage.email === next.elements.email.value) sessionStorage.removeItem("email");
  };
  cart.addEventListener("change", () => enqueue(save));

  // Enter in a quantity saves it. It must not place the order.
  cart.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.name !== "quantity") return;
    event.preventDefault();
    if (event.target.reportValidity()) enqueue(save);
  });
}
