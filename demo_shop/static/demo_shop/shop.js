// The shop works without this. It adds the countdown and saves a few clicks.

for (const countdown of document.querySelectorAll("[data-seconds-left]")) {
  // Counted from the server's figure, as this computer's clock may be wrong.
  const deadline = Date.now() + 1000 * countdown.dataset.secondsLeft;
  const [running, over] = countdown.children;
  const tick = () => {
    const left = Math.max(0, Math.ceil((deadline - Date.now()) / 1000));
    const seconds = String(left % 60).padStart(2, "0");
    running.querySelector("b").textContent = `${Math.floor(left / 60)}:${seconds}`;
    running.hidden = left === 0;
    over.hidden = left > 0;
    if (left) setTimeout(tick, 250);
  };
  tick();
}

for (const input of document.querySelectorAll("[data-submit-on-change]")) {
  input.addEventListener("change", () => {
    if (!input.reportValidity()) return;
    // The click that ended the edit must not order the old quantity.
    for (const button of document.querySelectorAll("button")) button.disabled = true;
    input.form.submit();
  });
}

for (const panel of document.querySelectorAll("[data-live]")) {
  const refresh = async () => {
    const response = await fetch(location.href);
    if (!response.ok) return;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    panel.replaceChildren(...page.getElementById(panel.id).childNodes);
  };
  setInterval(refresh, 1000);
}
