// Only the charts near the window are drawn, so a page of hundreds of apps opens and switches as fast as a small one.
const drawn = new Map();
// Charts with the same axis zoom together. This has the part of each axis that is shown, if that is not all of it.
const zooms = new Map();
// The toolbar has a link to plotly's site and a button that uploads the chart.
const config = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false, showAxisDragHandles: false };
const MAX_ZOOM = 256;

// Clock times are read and written as if they were UTC, so that the browser's own zone plays no part.
const toNumber = (x) => (typeof x === "number" ? x : Date.parse(x.length > 10 ? `${x.replace(" ", "T")}Z` : x));
const toClock = (x) => new Date(x).toISOString().slice(0, -1).replace("T", " ");

function draw(chart) {
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  const axis = String(layout.xaxis.range);
  const [whole, part] = [layout.xaxis.range.map(toNumber), zooms.get(axis)];
  if (part) layout.xaxis.range = layout.xaxis.type === "date" ? part.map(toClock) : [...part];
  const hidden = Array.from(document.querySelectorAll("nav input:not(:checked)"), (input) => input.value);
  Plotly.react(chart, data.filter((trace) => !hidden.includes(trace.meta)), layout, config);
  chart.parentElement.classList.toggle("zoomed", Boolean(part));
  if (drawn.has(chart)) return;
  drawn.set(chart, { axis, whole, pointedAt: NaN });
  chart.on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change) zoom(chart, ...chart.layout.xaxis.range.map(toNumber));
  });
  chart.on("plotly_doubleclick", () => zoom(chart, ...whole));
  chart.on("plotly_click", ({ points }) => (drawn.get(chart).pointedAt = toNumber(points[0].x)));
}

function zoom(chart, from, to) {
  const { axis, whole: [first, last] } = drawn.get(chart);
  const width = Math.max(to - from, (last - first) / MAX_ZOOM);
  const start = Math.min(Math.max((from + to - width) / 2, first), last - width);
  if (width > 0.999 * (last - first)) zooms.delete(axis);
  else zooms.set(axis, [start, start + width]);
  for (const [other, state] of drawn) if (state.axis === axis) draw(other);
}

function press(chart, button) {
  const { axis, whole, pointedAt } = drawn.get(chart);
  const [from, to] = zooms.get(axis) ?? whole;
  const half = (to - from) / 2;
  // A finger cannot drag out a range, since dragging scrolls the page. It taps a place and zooms in on that.
  const centre = from <= pointedAt && pointedAt <= to ? pointedAt : from + half;
  const ranges = {
    in: [centre - half / 2, centre + half / 2],
    out: [from - half, to + half],
    earlier: [from - half, to - half],
    later: [from + half, to + half],
    reset: whole,
  };
  if (button in ranges) zoom(chart, ...ranges[button]);
}

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) draw(target);
      else if (drawn.delete(target)) Plotly.purge(target);
    }
  },
  { rootMargin: "100% 0px" },
);
const charts = Array.from(document.querySelectorAll(".chart"));
for (const chart of charts) {
  const buttons = document.getElementById("zoom").content.firstElementChild.cloneNode(true);
  buttons.onclick = ({ target }) => press(chart, target.name);
  chart.before(buttons);
  // plotly would take every touch for the start of a drag, and the page could not be scrolled from a chart.
  chart.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  observer.observe(chart);
}
document.querySelector("nav")?.addEventListener("change", () => Array.from(drawn.keys()).forEach(draw));
addEventListener("beforeprint", () => charts.filter((chart) => !chart.closest("details:not([open])")).forEach(draw));
