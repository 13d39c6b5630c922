// Only the charts near the window are drawn, so a page of hundreds of apps opens and switches as fast as a small one.
const drawn = new Set();
// The toolbar has a link to plotly's site and a button that uploads the chart.
const config = { displayModeBar: false, responsive: true };

function draw(chart) {
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  const hidden = Array.from(document.querySelectorAll("nav input:not(:checked)"), (input) => input.value);
  Plotly.react(chart, data.filter((trace) => !hidden.includes(trace.legendgroup)), layout, config);
  drawn.add(chart);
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
const charts = document.querySelectorAll(".chart");
charts.forEach((chart) => observer.observe(chart));
addEventListener("change", () => drawn.forEach(draw));
addEventListener("beforeprint", () => charts.forEach(draw));
