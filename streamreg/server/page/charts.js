// Charts in SVG. A series is {name, style, x, y}, in which a y of null is a gap.

const HEIGHT = 220, CHARACTER = 7.4, RIGHT = 16, TOP = 8, BOTTOM = 22;
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800];

function multiples(step, low, high, shift = 0) {
  const first = Math.ceil((low - shift) / step - 1e-9), last = Math.floor((high - shift) / step + 1e-9);
  return Array.from({ length: Math.min(last - first + 1, 50) }, (_, index) => (first + index) * step + shift);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9));
}

// An axis has its ticks, their labels, and `share`: how far along it a value lies, from 0 to 1.
function linearAxis(low, high, most, format = number, widen = true) {
  if (high - low <= 1e-6 * Math.abs(high)) [low, high] = high ? [low - Math.abs(low) / 10, high + Math.abs(high) / 10] : [0, 1];
  const step = roundStep((high - low) / most);
  if (widen) [low, high] = [Math.floor(low / step) * step, Math.ceil(high / step) * step];
  const share = (value) => (value - low) / (high - low);
  return { ticks: multiples(step, low, high), label: (value) => format(value, 9, true), share, tell: count };
}

function logAxis(low, high) {
  const [first, last] = [Math.log10(low) - 0.05, Math.log10(high) + 0.05];
  const powers = multiples(Math.ceil((last - first) / 5), Math.floor(first), last).map((power) => 10 ** power);
  const share = (value) => (Math.log10(Math.max(value, low)) - first) / (last - first);
  const ticks = powers.flatMap((power) => (last - first < 3 ? [power, 3 * power] : [power]));
  const isShown = (tick) => Math.log10(tick) >= first && Math.log10(tick) <= last;
  return { ticks: ticks.filter(isShown), label: (value) => number(value, 1, true), share };
}

function clockAxis(low, high, most) {
  low = Math.min(low, high - 10);
  const step = CLOCK_STEPS.find((one) => one >= (high - low) / most) ?? 86400 * Math.ceil((high - low) / most / 86400);
  const day = { month: "short", day: "numeric" }, minute = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const second = { ...minute, second: "2-digit" };
  const at = (parts) => (time) => new Date(1000 * time).toLocaleString("en", parts);
  return {
    ticks: multiples(step, low, high, 60 * new Date().getTimezoneOffset()),
    label: at(step >= 86400 ? day : step >= 60 ? minute : second),
    tell: at(high - low > 43200 ? { ...day, ...minute } : second),
    share: (time) => (time - low) / (high - low),
  };
}

// The axes, and the functions that turn values into pixels.
function frame(title, width, across, up) {
  const room = (axis) => CHARACTER * Math.max(4, ...axis.ticks.map((tick) => axis.label(tick).length)) + 8;
  const left = room(up), every = Math.ceil(((across.ticks.length - 1) * room(across)) / (width - left - RIGHT)) || 1;
  const x = (value) => +(left + across.share(value) * (width - left - RIGHT)).toFixed(1);
  const y = (value) => +(TOP + (1 - up.share(value)) * (HEIGHT - TOP - BOTTOM)).toFixed(1);
  const text = (at, baseline, anchor, label) => svg("text", { x: at, y: baseline, "text-anchor": anchor }, label);
  const axes = svg("g", {},
    up.ticks.map((tick) => svg("path", { class: "grid", d: `M${left} ${y(tick)}H${width - RIGHT}` })),
    up.ticks.map((tick) => text(left - 6, y(tick) + 4, "end", up.label(tick))),
    across.ticks.filter((_, index) => index % every === 0).map((tick) =>
      text(Math.min(x(tick), width - room(across) / 2 + 3), HEIGHT - 4, "middle", across.label(tick))));
  return { x, y, chart: svg("svg", { class: "chart", width, height: HEIGHT, role: "img", "aria-label": title }, axes) };
}

function legendEntry({ name, style }, value) {
  const line = svg("svg", {}, svg("path", { class: `series ${style}`, d: "M1 4H15" }));
  return html("span", {}, line, name, value && html("b", {}, value));
}

// The legend gives each series' last value, or the one nearest to `pointer`, which is in pixels.
function lineChart({ title, width, pointer }, series, { byEvent = false, fromZero = true, format = number } = {}) {
  series = series.filter((one) => one.y?.some((value) => value != null));
  if (!series.length) return empty("Nothing to draw yet.");
  const xs = series.flatMap((one) => one.x.filter((_, index) => one.y[index] != null));
  const ys = series.flatMap((one) => one.y).filter((value) => value != null);
  const [first, last, high] = [Math.min(...xs), Math.max(...xs), Math.max(...ys)];
  const low = Math.min(...ys), least = Math.min(...ys.filter((value) => value > 0)), most = Math.max(width / 110, 2);
  const across = byEvent ? linearAxis(0, Math.max(last, 5), most, number, false) : clockAxis(first, last, most);
  // The first large errors would flatten all the rest.
  const up = !fromZero && high > 10 * least ? logAxis(least, high) : linearAxis(fromZero ? 0 : low, high, 4, format);
  const { x, y, chart } = frame(title, width, across, up);
  const nearest = (values, pixel) =>
    values.reduce((best, value, index) => (Math.abs(x(value) - pixel) < Math.abs(x(values[best]) - pixel) ? index : best), 0);
  const chosen = pointer == null ? last : xs[nearest(xs, pointer)];
  const entries = series.map((one) => {
    const moves = one.y.map((value, index) =>
      value == null ? "" : one.y[index - 1] == null ? `M${x(one.x[index])} ${y(value)}h0` : `L${x(one.x[index])} ${y(value)}`);
    const index = pointer == null ? one.x.length - 1 : nearest(one.x, x(chosen)), value = one.y[index];
    // The first series is drawn last, over the others.
    chart.firstChild.after(svg("g", { class: one.style },
      svg("path", { class: "series", d: moves.join("") }),
      value != null && svg("circle", { class: "dot", cx: x(one.x[index]), cy: y(value), r: 3 })));
    return legendEntry(one, format(value));
  });
  if (pointer != null) {
    chart.append(svg("path", { class: "cursor", d: `M${x(chosen)} ${TOP}V${HEIGHT - BOTTOM}` }));
    const anchor = x(chosen) > width / 2 ? "end" : "start";
    const place = { x: x(chosen) + (anchor === "end" ? -6 : 6), y: TOP + 12, "text-anchor": anchor };
    chart.append(svg("text", place, across.tell(chosen)));
  }
  return [chart, html("div", { class: "legend" }, entries)];
}

function reliabilityChart({ title, width }, bins, format) {
  const values = bins.flatMap((bin) => [bin.predicted, bin.observed]);
  const axis = linearAxis(Math.min(...values), Math.max(...values), 5, format);
  const { x, y, chart } = frame(title, width, axis, axis), [low, high] = [axis.ticks[0], axis.ticks.at(-1)];
  const about = (bin) => `${count(bin.events)} events: predicted ${format(bin.predicted)}, observed ${format(bin.observed)}`;
  chart.append(
    svg("path", { class: "series baseline-0", d: `M${x(low)} ${y(low)}L${x(high)} ${y(high)}` }),
    svg("path", { class: "series model", d: `M${bins.map((bin) => `${x(bin.predicted)} ${y(bin.observed)}`).join("L")}` }),
    ...bins.map((bin) =>
      svg("circle", { class: "dot model", cx: x(bin.predicted), cy: y(bin.observed), r: 3.5 }, svg("title", {}, about(bin)))));
  const entries = [{ name: "model", style: "model" }, { name: "perfect", style: "baseline-0" }].map((one) => legendEntry(one));
  return [chart, html("div", { class: "legend" }, entries)];
}

// `share` is from −1 to 1.
function signedBar(share) {
  const size = 50 * Math.abs(share), style = share < 0 ? "negative" : "model";
  return svg("svg", { class: `bar ${style}`, viewBox: "0 0 100 14", preserveAspectRatio: "none", "aria-hidden": true },
    svg("path", { class: "grid", d: "M50 0V14" }),
    svg("rect", { x: share < 0 ? 50 - size : 50, y: 2, width: size, height: 10 }));
}
