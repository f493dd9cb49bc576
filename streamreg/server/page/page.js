// Asks for /status every second, and draws it.

const POLL_MS = 1000, PATIENCE_MS = 10000, ALL_EVENTS = 0;
const MARKS = { good: "M7 12.5l3.5 3.5L17 9", warning: "M12 6.5v7M12 17.5h0", bad: "M8 8l8 8M16 8l-8 8", waiting: "M12 7v5.5l3.5 2" };
const COLOURS = { good: "#22a565", warning: "#e09a1a", bad: "#d93a3a", waiting: "#8791a2" };

let status = null; // The last answer that had figures.
let seconds = null; // The span of the charts.
let pointer = null; // The card that is pointed at, and where.
let misses = 0, turn = 0, timer = null;

function showVerdict([first, ...others]) {
  const mark = svg("svg", { viewBox: "0 0 24 24", "aria-hidden": true }, svg("circle", { cx: 12, cy: 12, r: 12 }), svg("path", { d: MARKS[first.level] }));
  Object.assign(byId("verdict"), { className: first.level, hidden: false });
  update(byId("verdict"), [
    html("h2", { "aria-live": "polite" }, mark, first.title),
    html("p", { class: "lead" }, first.detail),
    others.map(({ level, title, detail }) => html("p", { class: level }, html("b", {}, `${title}. `), detail)),
  ]);
  document.title = [first.title, status?.job.target, "streamreg"].filter(Boolean).join(" · ");
  const dot = svg("svg", { viewBox: "0 0 2 2" }, svg("circle", { cx: 1, cy: 1, r: 0.8, fill: COLOURS[first.level] }));
  const icon = document.querySelector("link[rel=icon]"), href = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(dot))}`;
  if (icon.href !== href) icon.href = href;
}

function drawCards() {
  if (!status) return;
  for (const button of byId("spans").children) button.setAttribute("aria-pressed", +button.dataset.seconds === seconds);
  const all = Object.entries(cards(status, seconds === ALL_EVENTS)), shown = all.filter(([, card]) => card);
  // Every card must have its place before any is measured.
  if (shown.map(([id]) => id).join() !== [...byId("cards").children].map((card) => card.id).join()) {
    byId("cards").replaceChildren(...shown.map(([id]) => html("section", { id, class: "card" }, html("h2", {}))));
  }
  const widths = shown.map(([id]) => byId(id).firstChild.clientWidth);
  shown.forEach(([id, [title, about, draw]], index) => {
    const place = { title, width: widths[index], pointer: pointer?.id === id ? pointer.x : null };
    update(byId(id), [html("h2", {}, title), html("small", {}, about), draw(place)]);
  });
}

function show(answer) {
  const main = document.querySelector("main");
  status = answer.job ? { ...answer, received: Date.now() / 1000 } : null;
  Object.assign(main, { className: "", hidden: !status });
  byId("login").hidden = true;
  showVerdict(answer.findings);
  if (!status) return;
  const { model, target, positive, replica, workers, uptime } = status.job;
  const about = [`${model} model${target == null ? "" : ` of ${target}`}`, positive && `for ${positive}`, replica && "replica", workers && `${workers} workers`];
  byId("job").textContent = [...about, `up ${duration(uptime)}`].filter(Boolean).join(" · ");
  // A loss that has not moved in this process would be a flat line over time.
  seconds ??= status.counts.events && new Set(status.timeline.loss).size < 3 ? ALL_EVENTS : 3600;
  update(byId("tiles"), tiles(status));
  drawCards();
}

function showRefusal({ error, wants_token }) {
  show({ findings: [{ level: "warning", title: "Not allowed", detail: error }] });
  if (!wants_token) return;
  const wrong = sessionStorage.getItem("token") != null;
  const detail = "It is in the job's --token-file or $STREAMREG_TOKEN. This tab keeps it until it is closed.";
  showVerdict([{ level: wrong ? "warning" : "waiting", title: wrong ? "That token is wrong" : "This job needs its token", detail }]);
  sessionStorage.removeItem("token");
  byId("login").hidden = false;
  byId("token").focus();
}

function showSilence(isGone) {
  const last = status ? `It last answered ${duration(Date.now() / 1000 - status.received)} ago, with the figures below. ` : "";
  const title = isGone ? "The job is gone" : "The job is not answering";
  showVerdict([{ level: "bad", title, detail: `${last}This page picks it up again when it is back.` }]);
  document.querySelector("main").className = "stale";
}

// The token goes in a header: an address would put it in logs and the history, and a cookie goes to every port of a host.
async function ask() {
  const token = sessionStorage.getItem("token"), span = seconds === ALL_EVENTS ? 2592000 : (seconds ?? 3600);
  // A header cannot hold other characters, so such a token is simply wrong.
  const headers = token == null ? {} : { Authorization: `Bearer ${token.replace(/[^ -\xff]/g, "?")}` };
  const reply = await fetch(`status?seconds=${span}`, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  const isAnswer = reply.ok || reply.status === 401 || reply.status === 403;
  return { code: reply.status, body: isAnswer ? await reply.json() : null };
}

async function poll() {
  const own = ++turn;
  clearTimeout(timer);
  const { code, body } = await ask().catch((error) => ({ code: error.name === "TimeoutError" ? 504 : 502 }));
  if (own !== turn) return;
  misses = body ? 0 : misses + 1;
  if (!body?.wants_token) timer = setTimeout(poll, POLL_MS);
  if (body) (code === 200 ? show : showRefusal)(body);
  else if (misses > 1 || !status) showSilence(code === 502); // One miss may be a connection that was closed for room.
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
  poll();
});
byId("spans").addEventListener("click", ({ target }) => {
  if (!target.dataset.seconds) return;
  seconds = +target.dataset.seconds;
  drawCards();
  poll();
});
for (const type of ["pointermove", "pointerdown", "pointerleave"]) {
  byId("cards").addEventListener(type, ({ target, clientX }) => {
    const chart = target.closest(".chart"), was = pointer;
    pointer = chart && { id: chart.parentNode.id, x: clientX - chart.getBoundingClientRect().left };
    if (pointer || was) drawCards();
  });
}
addEventListener("resize", drawCards);
poll();
