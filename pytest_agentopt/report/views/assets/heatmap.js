const MOST_HEAT_LABELS = 50;

function heatMap(section, { roles, labels }, combos, open) {
  const [down, across, measure] = section.querySelectorAll("select");
  const varied = roles.map((_, role) => role).filter((role) => labels[role].length > 1);
  fillSelect(down, varied.map((role) => roles[role]), 0);
  fillSelect(across, varied.map((role) => roles[role]), 1);

  function draw() {
    const [rows, columns, key] = [varied[down.value], varied[across.value], measure.value];
    const place = (combo) => `${combo.picks[rows]} ${combo.picks[columns]}`;
    const best = new Map();
    // The chosen combo comes first, then the well measured and the thin, each best first.
    for (const combo of combos) {
      if (combo.picks.length && combo.score !== null && !best.has(place(combo))) best.set(place(combo), combo);
    }
    const format = { score: percent, cost: usd, latency: seconds }[key];
    const scale = key === "score" ? (value) => value : Math.log;
    const levels = [...best.values()].filter((c) => c[key] !== null).map((c) => scale(c[key])).filter(Number.isFinite);
    const [low, high] = [Math.min(...levels), Math.max(...levels)];

    function cell(row, column) {
      const combo = best.get(`${row} ${column}`);
      if (!combo) return el("td", { title: "Not measured" }, "–");
      const text = figureOf(combo, key, format) + (combo.current ? " (current)" : "");
      const className = combo.chosen ? "chosen" : combo.thin ? "thin" : "";
      const onclick = () => open(combo);
      const button = el("button", { type: "button", className, title: details(combo), onclick }, text);
      const level = combo[key] && high > low ? (scale(combo[key]) - low) / (high - low) : 0;
      button.style.setProperty("--level", `${Math.round(level * 100)}%`);
      button.tabIndex = -1;
      return el("td", {}, button);
    }

    const [rowLabels, columnLabels] = [rows, columns].map((role) => labels[role].slice(0, MOST_HEAT_LABELS));
    const head = el("tr", {}, el("th", {}, `${roles[rows]} ↓ ${roles[columns]} →`),
      ...columnLabels.map((label) => el("th", { scope: "col" }, label)));
    const body = rowLabels.map((label, row) =>
      el("tr", {}, el("th", { scope: "row" }, label), ...columnLabels.map((_, column) => cell(row, column))));
    const table = el("table", { onkeydown: moveFocus }, el("thead", {}, head), el("tbody", {}, ...body));
    const cut = [rows, columns].some((role) => labels[role].length > MOST_HEAT_LABELS);
    if (cut) table.createCaption().append(`The first ${MOST_HEAT_LABELS} candidates of each role. `);
    const current = combos.find((combo) => combo.current);
    if (current && best.get(place(current)) !== current) {
      table.createCaption().append(`Current, ${current.name}: ${figureOf(current, key, format)}`);
    }
    (table.querySelector(".chosen") ?? table.querySelector("button"))?.setAttribute("tabindex", 0);
    section.querySelector(".heat").replaceChildren(table);
  }

  for (const [changed, other] of [[down, across], [across, down]]) {
    changed.onchange = () => {
      if (changed.value === other.value) other.value = (+changed.value + 1) % varied.length;
      draw();
    };
  }
  measure.onchange = draw;
  draw();
}

// The grid is one stop for the Tab key, and the arrow keys move inside it.
function moveFocus(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step) return;
  event.preventDefault();
  let cell = event.target.parentElement;
  do {
    cell = event.currentTarget.rows[cell.parentElement.rowIndex + step[0]]?.cells[cell.cellIndex + step[1]];
  } while (cell && !cell.querySelector("button"));
  if (!cell) return;
  event.target.tabIndex = -1;
  Object.assign(cell.firstChild, { tabIndex: 0 }).focus();
}
