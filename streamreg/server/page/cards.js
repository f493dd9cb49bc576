// What the page shows of an answer from /status. A tile or a card that does not apply to the job is left out.

const SCORES = {
  mse: "Mean squared error", rmse: "Root mean squared error", mae: "Mean absolute error", r2: "R²",
  log_loss: "Log-loss", log_mse: "Mean squared error of the log", roc_auc: "ROC AUC", pr_auc: "PR AUC", f1: "F1",
};
const spelled = (name) => SCORES[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

function tiles(status) {
  const { job, counts, latest: rates, recent, loss, source, checkpoint, interval, scores: { rolling } } = status;
  const tile = (about, title, [value, note]) => {
    const level = status.findings.find((finding) => finding.about === about)?.level ?? "";
    return html("div", { class: `tile ${level}`, id: `${about}-tile` }, html("h3", {}, title), html("p", {}, value), html("small", {}, note));
  };
  const waiting = [NONE, "nothing is scored yet"];
  const lag = () => {
    if (source.lag != null) return [number(source.lag), "events not yet read"];
    const last = source.quiet == null ? "no event yet" : `last event ${ago(source.quiet)}`;
    if (source.progress != null) return [`${Math.floor(100 * source.progress)}% read`, last];
    return [source.behind ? "Reading" : "Caught up", last];
  };
  const saved = () => {
    if (!checkpoint) return ["Off", "nothing is saved"];
    if (job.replica) return [checkpoint.age == null ? NONE : duration(checkpoint.age), "since it was saved"];
    const unsaved = checkpoint.unsaved ? `${count(checkpoint.unsaved)} events unsaved` : "all is saved";
    return [checkpoint.age == null ? NONE : duration(checkpoint.age), unsaved];
  };
  const rejected = recent.read ? `${percent(recent.rejected / recent.read, 2)} in 5 min` : `of ${count(counts.read)} read`;
  const took = rates.answered ? `${number((1000 * rates.answer_seconds) / rates.answered, 2)} ms each` : `${count(status.requests)} so far`;
  // The --baseline column may be better still, but it can cover other events.
  const rival = rolling.baseline_column_skill == null ? "best baseline" : loss.baseline?.[0];
  return [
    tile("loss", spelled(loss.name), loss.value == null ? waiting : [number(loss.value), `${rival} ${number(loss.baseline?.[1])}`]),
    interval && tile("coverage", "Coverage", rolling.coverage == null ? waiting : [percent(rolling.coverage), `aims at ${percent(interval, 4, true)}`]),
    status.calibrates && tile("calibration", "Calibration", [number(rolling.calibration), job.model === "softmax" ? "confidence ÷ accuracy" : "predicted ÷ observed"]),
    job.replica
      ? tile("requests", "Requests a second", [number(rates.answered + rates.refused + rates.failed), took])
      : tile("rate", "Learned a second", [number(rates.learned), `${count(counts.events)} in all`]),
    source && tile("lag", "Lag", lag()),
    tile("rejects", "Rejected", [count(counts.rejected), rejected]),
    tile("checkpoint", "Checkpoint age", saved()),
  ];
}

// A series of the timeline, by the browser's clock. It ends with the figure that the tiles show.
function overTime({ timeline, latest, received }, key, name, style) {
  const y = [...(timeline[key] ?? timeline.age.map(() => null)), latest[key]];
  return { name, style, x: [...timeline.age, 0].map((age) => received - age), y };
}

function lossCard(status, byEvent) {
  const keys = Object.keys(byEvent ? status.curves : status.latest);
  const line = (key, name, style) =>
    byEvent ? { name, style, x: status.curves[key][0], y: status.curves[key][1] } : overTime(status, key, name, style);
  const lines = (prefix, style) =>
    keys.filter((key) => key.startsWith(prefix)).map((key, index) => line(key, key.slice(prefix.length).replace(/^the /, ""), style(index)));
  const series = [
    line("loss", status.job.serving ? `served (${status.job.serving})` : "model", "model"),
    ...lines("model:", (index) => `rival-${index % 4}`),
    ...lines("baseline:", (index) => `baseline-${index}`),
  ];
  const over = byEvent ? "by events scored, over the job's whole life" : `of the ${status.window ? `last ${count(status.window)}` : "latest"} events`;
  const draw = (place) =>
    status.loss.value == null ? empty("No prediction has been scored yet.") : lineChart(place, series, { byEvent, fromZero: false });
  return ["Loss against the baselines", `${spelled(status.loss.name)} ${over}. Lower is better.`, draw];
}

function calibrationCard({ reliability, job, loss }) {
  const words = job.model === "softmax" ? "Accuracy (up) against confidence" : "Observed (up) against predicted";
  const format = loss.name === "log_loss" ? percent : number;
  const draw = (place) => (reliability.length ? reliabilityChart(place, reliability, format) : empty("No prediction has been scored yet."));
  return ["Calibration", `${words}, by decile.`, draw];
}

function coverageCard(status) {
  const covered = overTime(status, "coverage", "covered", "model");
  const aim = { name: "aim", style: "baseline-0", x: covered.x, y: covered.y.map((share) => (share == null ? null : status.interval)) };
  const series = [covered, aim];
  const draw = (place) => lineChart(place, series, { fromZero: false, format: percent });
  return ["Coverage", "The share of labels that lie within their intervals.", draw];
}

function rateCard(status) {
  const lines = [["learned", "model"], ["read", "baseline-0"], ["rejected", "rejected"]];
  const series = lines.map(([key, style]) => overTime(status, key, key, style));
  return ["Rate", "Events a second.", (place) => lineChart(place, series)];
}

const lagCard = (status) =>
  ["Lag", "Events in the topic that are not yet read.", (place) => lineChart(place, [overTime(status, "lag", "unread", "model")])];

function requestsCard(status) {
  const lines = [["answered", "model"], ["refused", "negative"], ["failed", "rejected"]];
  const series = lines.map(([key, style]) => overTime(status, key, key, style)), { answered, answer_seconds } = status.recent;
  const took = answered ? ` An answer takes ${number((1000 * answer_seconds) / answered, 2)} ms on average.` : "";
  return ["Requests to /predict", `Requests a second.${took}`, (place) => lineChart(place, series)];
}

function weightsCard({ weights }) {
  const row = ({ name, label, value, effect }) =>
    [named(label == null ? name : `${name} → ${label}`), signedBar(effect / Math.abs(weights[0].effect)), number(value)];
  const draw = () => (weights.length ? table(["Feature", "Effect", "Weight"], weights.map(row)) : empty("Nothing has been learned yet."));
  return ["Largest weights", "By the effect of a typical change in the feature.", draw];
}

function rejectsCard({ rejects }) {
  const draw = () => {
    if (!rejects.length) return empty("No event has been rejected.");
    const rows = rejects.map((one) => [html("b", {}, one.reason), count(one.count), one.age == null ? NONE : ago(one.age)]);
    const list = table(["Reason", "Events", "Latest"], rows);
    [...list.children].slice(1).forEach((row, index) => {
      const { detail } = rejects[index];
      if (detail) row.after(html("tr", { class: "detail" }, html("td", { colspan: 3 }, html("small", {}, detail))));
    });
    return list;
  };
  return ["Rejects", "The latest of each reason.", draw];
}

function scoresCard({ scores: { rolling, overall }, window }) {
  const names = Object.keys(rolling).filter((name) => rolling[name] != null && !/^(baseline_.*|rss|tss)$/.test(name));
  const rows = names.map((name) => [spelled(name), number(rolling[name]), number(overall[name])]);
  return ["Scores", "Each event is scored before it is learned.", () => table(["Score", `Last ${count(window)}`, "All"], rows)];
}

function labelsCard({ counts: { join } }) {
  const rows = Object.entries({
    "Events that wait for a label": join.held_events,
    "Labels that wait their turn": join.held_labels,
    "Joined": join.joined + join.joined_early,
    "Events whose hold ran out": join.expired_event,
    "Labels that found no event": join.expired_label,
  }).map(([name, events]) => [name, count(events)]);
  return ["Late labels", "Events are held until their labels come.", () => table(["State", "Count"], rows)];
}

function groupsCard(title, about, heading, groups) {
  const rows = groups.map(({ name, events, loss, baseline }) => [named(name), count(events), number(loss), number(baseline)]);
  return [title, about, () => table([heading, "Events", "Loss", "Baseline"], rows)];
}

// By id: the title, a line about it, and a function that draws it at a given width.
function cards(status, byEvent) {
  const { job, counts, keys, segments } = status;
  return {
    loss: lossCard(status, byEvent),
    coverage: status.interval && !job.replica && coverageCard(status),
    calibration: calibrationCard(status),
    rate: !job.replica && rateCard(status),
    lag: (status.timeline.lag || status.latest.lag != null) && lagCard(status),
    requests: (job.replica || status.requests) && requestsCard(status),
    weights: status.weights && weightsCard(status),
    rejects: rejectsCard(status),
    scores: status.loss.value != null && scoresCard(status),
    labels: counts.join && labelsCard(status),
    keys: keys.length && groupsCard("Worst keys", `Of ${count(counts.keys.count)}, against each one's own baseline.`, "Key", keys),
    segments: segments.length && groupsCard("Worst segments", "Against each one's own baseline.", "Segment", segments),
  };
}
