const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const FEW_POINTS = 24;
const PLOT = { animation: false, maintainAspectRatio: false };

function axis(text, extra = {}, ticks = {}) {
  return {
    title: { display: true, text, color: colour("soft") },
    grid: { color: colour("line"), drawTicks: false },
    border: { display: false },
    ticks: { color: colour("soft"), padding: 8, maxRotation: 0, ...ticks },
    ...extra,
  };
}

function legend() {
  const labels = { usePointStyle: true, boxHeight: 7, font: { size: 11 }, color: colour("ink"), filter: (item) => item.text };
  return { position: "bottom", labels, onClick: null };
}

// Kinds differ in shape and fill as well as in colour.
function pointKinds() {
  const kind = (label, pointStyle, pointRadius, stroke, fill = stroke) => ({
    label, pointStyle, pointRadius, pointHoverRadius: pointRadius + 2, pointHitRadius: 8, clip: false,
    borderWidth: 1.5, borderColor: colour(stroke), backgroundColor: fill ? colour(fill) : "transparent",
  });
  return {
    chosen: kind("Chosen", "rectRot", 9, "good"),
    kept: kind("Current, kept", "rectRounded", 9, "good"),
    current: kind("Current", "rectRounded", 8, "ink", null),
    challenger: kind("Challenger", "rectRot", 9, "warn", null),
    locked: kind("Locked", "rect", 7, "ink"),
    policy: kind("Policy, held out", "triangle", 8, "warn"),
    frontier: kind("Frontier", "circle", 5, "accent"),
    other: kind("Other", "circle", 2.5, "point"),
    thinFrontier: kind("Frontier, thin", "circle", 5, "accent", null),
    thin: kind("Thinly measured", "circle", 2.5, "point", null),
  };
}

function kindOf(point) {
  if (point.chosen && point.current) return "kept";
  const named = ["policy", "chosen", "current", "challenger", "locked"].find((flag) => point[flag]);
  if (point.thin) return named ?? (point.pareto ? "thinFrontier" : "thin");
  return named ?? (point.pareto ? "frontier" : "other");
}

function details(point) {
  const line = (name, key, format) => {
    const interval = point[`${key}Interval`];
    return `${name} ${figureOf(point, key, format)}${interval ? ` (${between(interval, format)})` : ""}`;
  };
  return [
    ...(point.lines.length ? point.lines : [point.name]), ...(point.marks ?? []), line("Score", "score", percent), line("Cost", "cost", usd),
    line("Latency", "latency", seconds), counted(point.datapoints, "datapoint"),
  ].join("\n");
}

function intervalBars(key, always) {
  return {
    id: "intervals",
    beforeDatasetsDraw(chart) {
      const { ctx, scales: { x, y }, chartArea: area } = chart;
      const active = chart.getActiveElements().map((each) => chart.data.datasets[each.datasetIndex].data[each.index]);
      ctx.save();
      ctx.beginPath();
      ctx.rect(area.left, area.top, area.width, area.height);
      ctx.clip();
      for (const dataset of chart.data.datasets) {
        for (const at of dataset.data) {
          if (!at.point || !(always(at.point) || active.includes(at))) continue;
          const [across, up] = [at.point[`${key}Interval`], at.point.scoreInterval];
          ctx.strokeStyle = dataset.borderColor;
          ctx.globalAlpha = active.includes(at) || at.point.chosen ? 0.9 : 0.35;
          ctx.lineWidth = 1.5;
          ctx.beginPath();
          up?.forEach((end) => ctx.lineTo(x.getPixelForValue(at.x), y.getPixelForValue(end)));
          ctx.stroke();
          ctx.beginPath();
          if (at.point[key]) {
            across?.forEach((end) => ctx.lineTo(x.getPixelForValue(Math.max(end, x.min)), y.getPixelForValue(at.y)));
          }
          ctx.stroke();
        }
      }
      ctx.restore();
    },
  };
}

// The best score on the frontier for at most x. A step that rests on a thin combo is dashed.
function staircase(placed) {
  const steps = [];
  for (const { x, y, point } of placed) {
    if (point.pareto && y > (steps.at(-1)?.y ?? -1)) steps.push({ x, y, thin: point.thin });
  }
  return {
    data: steps, showLine: true, stepped: "before", borderColor: colour("accent"), borderWidth: 1.5,
    segment: { borderDash: ({ p0DataIndex: at }) => (steps[at].thin || steps[at + 1].thin ? [3, 4] : []) },
    pointRadius: 0, pointHitRadius: 0, pointHoverRadius: 0,
  };
}

function costAxis(values) {
  const [min, max] = [Math.min(...values) / 1.5, Math.max(...values) * 1.5];
  const multiples = max / min > 3000 ? [1] : max / min > 20 ? [1, 3] : [1, 2, 5];
  const afterBuildTicks = (scale) => {
    scale.ticks = [];
    for (let power = Math.floor(Math.log10(min)); 10 ** power <= max; power++) {
      scale.ticks.push(...multiples.map((each) => ({ value: each * 10 ** power })));
    }
    scale.ticks = scale.ticks.filter(({ value }) => value >= min && value <= max);
  };
  const scale = { type: "logarithmic", min, max, afterBuildTicks };
  return axis("Cost per datapoint (log scale)", scale, { callback: usd });
}

function scatter(figure, points, key, open) {
  const [canvas, tip, caption] = ["canvas", ".tip", "figcaption"].map((each) => figure.querySelector(each));
  const scored = points.filter((point) => point.score !== null);
  const drawn = scored.filter((point) => point[key] !== null);
  const paid = drawn.map((point) => point.cost).filter(Boolean);
  const edge = key === "cost" ? (paid.length ? Math.min(...paid) / 4 : 1e-6) : 0;
  const placed = sorted(drawn.map((point) => ({ x: point[key] || edge, y: point.score, point })), (at) => at.x);
  caption.textContent = [
    drawn.length < scored.length && `Not drawn: ${counted(scored.length - drawn.length, "point")} of unknown ${key}.`,
    drawn.some((point) => point[`${key}AtWorst`]) && "A cost that has only bounds is drawn at the upper one.",
    key === "cost" && paid.length < drawn.length && "Free combos are drawn at the far left.",
  ].filter(Boolean).join(" ");
  canvas.parentElement.hidden = !drawn.length;
  Chart.getChart(canvas)?.destroy();
  if (!drawn.length) return;

  const datasets = Object.entries(pointKinds())
    .map(([kind, style]) => ({ ...style, data: placed.filter((at) => kindOf(at.point) === kind) }))
    .filter((dataset) => dataset.data.length);
  datasets.push(staircase(placed));
  const withBars = (point) => drawn.length <= FEW_POINTS || !/thin|other/.test(kindOf(point));
  const ends = drawn.flatMap((point) => (withBars(point) && point.scoreInterval) || point.score);
  const range = { suggestedMin: Math.min(...ends), suggestedMax: Math.max(...ends) };
  const pointAt = (elements) => elements.map((each) => datasets[each.datasetIndex].data[each.index].point).find(Boolean);

  function explain(elements) {
    const point = pointAt(elements);
    tip.textContent = point ? details(point) : "";
    if (!point) return;
    const { x, y } = elements[0].element;
    tip.style.left = `${Math.max(0, Math.min(x - tip.offsetWidth / 2, chart.width - tip.offsetWidth))}px`;
    tip.style.top = `${y > tip.offsetHeight + 16 ? y - tip.offsetHeight - 14 : y + 14}px`;
  }

  const chart = new Chart(canvas, {
    type: "scatter",
    data: { datasets },
    plugins: [intervalBars(key, withBars)],
    options: {
      ...PLOT,
      layout: { padding: { top: 10, right: 10 } },
      interaction: { mode: "nearest", intersect: true },
      onHover: (event, elements) => explain(elements),
      onClick: (event, elements) => event.native.pointerType !== "touch" && open(pointAt(elements)),
      plugins: { legend: legend(), tooltip: { enabled: false } },
      scales: {
        x: key === "cost"
          ? costAxis(placed.map((at) => at.x))
          : axis("Mean latency", { beginAtZero: true }, { callback: (time) => `${+time.toPrecision(3)}s` }),
        y: axis("Score", range, { callback: (score) => `${+(score * 100).toFixed(1)}%`, maxTicksLimit: 7 }),
      },
    },
  });

  let cursor = -1;
  canvas.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (event.key === "Enter") {
      event.preventDefault(); // It would go on to open the list that takes the focus.
      open(placed[cursor]?.point);
    }
    if (event.key === "Escape") explain([]);
    if (!step) return;
    event.preventDefault();
    cursor = Math.min(Math.max(cursor + step, 0), placed.length - 1);
    const datasetIndex = datasets.findIndex((dataset) => dataset.data.includes(placed[cursor]));
    chart.setActiveElements([{ datasetIndex, index: datasets[datasetIndex].data.indexOf(placed[cursor]) }]);
    chart.render();
    explain(chart.getActiveElements());
  };
  canvas.onblur = canvas.onmouseleave = () => explain([]);
}

function spendByRound(canvas, rounds) {
  const bars = (label, data, border, fill) => ({
    label, data, borderColor: colour(border), backgroundColor: colour(fill), borderWidth: 1,
    maxBarThickness: 48, pointStyle: "rect",
  });
  const spent = (searching) => rounds.map((round) => ((round.phase === "search") === searching ? round.spent : 0));
  const datasets = [
    bars("Searching", spent(true), "accent", "accent"),
    bars("Winner's row and other phases", spent(false), "ink", "ink"),
    bars("Served by the cache", rounds.map((round) => round.replayed), "point", "card"),
  ].filter((dataset) => dataset.data.some(Boolean));
  const callbacks = {
    title: ([{ dataIndex }]) => `Round ${rounds[dataIndex].number}: ${rounds[dataIndex].phase}`,
    label: ({ dataset, raw }) => `${dataset.label}: ${usd(raw)}`,
    footer: ([{ dataIndex }]) =>
      `${counted(rounds[dataIndex].trials, "trial")} of ${counted(rounds[dataIndex].combos, "combo")}`,
  };
  Chart.getChart(canvas)?.destroy();
  canvas.parentElement.hidden = !datasets.length;
  new Chart(canvas, {
    type: "bar",
    data: { labels: rounds.map((round) => round.number), datasets },
    options: {
      ...PLOT,
      plugins: { legend: legend(), tooltip: { callbacks } },
      scales: {
        x: axis("Round", { stacked: true, grid: { display: false } }),
        y: axis("Spend", { stacked: true }, { callback: usd, maxTicksLimit: 6 }),
      },
    },
  });
}
