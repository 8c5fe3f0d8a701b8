function comboTable(section, data, open) {
  const costOfPass = (combo) => (combo.score && combo.cost !== null && !combo.costAtWorst ? combo.cost / combo.score : null);
  const trialsLink = (combo) => Object.assign(link(whole(combo.trials), () => open(combo)), {
    ariaLabel: `Show the ${counted(combo.trials, "trial")} of ${combo.name}`,
  });
  // These come from columns.py.
  const figures = data.columns.flatMap(([key, title, unit]) => {
    const format = { percent, usd, seconds, whole, figure }[unit];
    const column = number(title, (combo) => combo[key], format);
    if (key === "trials") return [number("Cost of pass", costOfPass, usd), { ...column, show: trialsLink }];
    const show = (combo) => [figureOf(combo, key, format), soft(between(combo[`${key}Interval`], format))];
    return unit === "whole" ? column : { ...column, show };
  });
  const marks = (combo) => [
    ...(combo.marks ?? []), combo.pareto && "frontier", combo.thin && "thin", combo.class,
  ].filter(Boolean).join(", ");
  const byRole = data.roles.map((title, role) => ({
    title, className: "text", key: (combo) => data.labels[role][combo.picks[role]] ?? "as it stands",
  }));
  // More names than two would crowd out the figures, so they get a line of their own.
  const labelled = (combo) => byRole.map(({ title, key }) => el("span", {}, el("span", { className: "soft" }, `${title} `), key(combo)));
  const inOne = { title: "Combo", className: "text combo", key: (combo) => combo.name, show: byRole.length ? labelled : undefined };
  section.classList.toggle("two-line", byRole.length > 2);
  const show = sortableTable(section.querySelector(".table"), [
    ...(byRole.length === 1 || byRole.length === 2 ? byRole : [inOne]),
    ...figures,
    { title: "Notes", key: marks },
  ], { pageSize: 10, rowClass: (combo) => (combo.chosen ? "marked" : combo.thin ? "thin" : "") });
  const search = section.querySelector("input");
  search.oninput = () => show(data.combos.filter((combo) => matches(`${combo.fullName} ${marks(combo)}`, search.value)));
  search.oninput();
}

function start(article, data) {
  const part = (name) => article.querySelector(`[data-part="${name}"]`);
  data.combos = data.combos.map((combo, index) => {
    const labels = combo.picks.map((pick, role) => data.labels[role][pick]);
    const lines = labels.map((label, role) => `${data.roles[role]}=${label}`);
    const name = labels.join(" + ") || "the agent as it stands";
    return { ...combo, index, lines, name, fullName: lines.join(", ") || name };
  });
  const { combos } = data;
  if (!combos.length) return;
  const open = trialBrowser(part("trials"), data);
  if (part("combos")) comboTable(part("combos"), data, open);
  if (part("flips")) flipTable(part("flips"), data);
  if (part("heat")) heatMap(part("heat"), data, combos, open);
  if (part("compare")) sideBySide(part("compare"), data);

  function drawCharts() {
    for (const key of ["cost", "latency"]) {
      if (part(key)) scatter(part(key), [...combos, ...data.policies], key, open);
    }
    if (part("rounds")) spendByRound(part("rounds").querySelector("canvas"), data.rounds);
  }
  drawCharts();
  matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", drawCharts);
}

Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
const articles = document.querySelectorAll("article");
JSON.parse(document.getElementById("data").textContent).forEach((data, index) => start(articles[index], data));
document.querySelectorAll("main .command").forEach((code) => code.replaceWith(command(code.textContent.trimEnd())));
fitTables();
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, true); // A table in a closed <details> has no width yet.
addEventListener("popstate", () => dialog.close());
document.body.dataset.ready = "true";
