// The order of fields is that of page_trials.py.
function trialsOf(data, combo) {
  combo.unpacked ??= (data.trials[combo.index] ?? []).map(
    ([datapoint, repeat, end, score, cost, latency, head, tail, output, message, metrics, calls]) => ({
      combo, repeat, score, cost, latency, calls,
      datapoint: data.names[datapoint], end: data.names[end], metrics: data.names[metrics],
      rerun: data.names[head] + data.names[tail], output: data.texts[output], message: data.texts[message],
      prompt: data.texts[data.prompts[datapoint] ?? 0],
    }),
  );
  return combo.unpacked;
}

const number = (title, key, format) => ({ title, key, show: (row) => format(key(row)), className: "number" });
const clipped = (text) => el("div", { className: "clip" }, text);

function callsTable(data, calls) {
  const host = el("div", { className: "stack cards" });
  const columns = [
    { title: "Role", show: ([kind]) => data.names[kind].split("\n")[0] },
    { title: "Model", show: ([kind]) => data.names[kind].split("\n")[1], className: "text" },
    number("Tokens in", (call) => call[1], whole),
    number("Tokens out", (call) => call[2], whole),
    number("Cost", (call) => call[3], usd),
    number("Latency", (call) => call[4], seconds),
    {
      title: "Notes",
      show: ([kind, , , , , cached, reasoning, merged]) => [
        merged && `${merged} calls, summed`, data.names[kind].split("\n")[2],
        cached && `${whole(cached)} cached in`, reasoning && `${whole(reasoning)} reasoning`,
      ].filter(Boolean).join(", "),
    },
  ];
  sortableTable(host, columns, { pageSize: 50 })(calls);
  return host;
}

function showTrial(data, trial) {
  const dialog = document.querySelector("dialog");
  const block = (title, text, className = "") => (text ? [el("h4", {}, title), el("pre", { className }, text)] : []);
  const close = el("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const facts = `score ${grade(trial.score)}, cost ${usd(trial.cost)}, latency ${seconds(trial.latency)}`;
  dialog.replaceChildren(el(
    "div", { className: "card" },
    el("div", { className: "bar" }, el("h3", { id: "trial-title" }, `Datapoint ${trialName(trial)}`), close),
    soft(trial.combo.lines.join(", ")),
    el("p", {}, el("b", {}, trial.end), `: ${facts}`),
    ...block("Prompt", trial.prompt), ...block("Output", trial.output), ...block("Failure", trial.message),
    ...block("Metrics and checks", trial.metrics),
    ...(trial.calls.length ? [el("h4", {}, "Calls"), callsTable(data, trial.calls)] : []),
    ...block("Rerun", trial.rerun, "command"),
  ));
  dialog.showModal();
}

const trialName = (trial) => trial.datapoint + (trial.repeat ? ` #${trial.repeat + 1}` : "");
const comboName = (combo) => `${combo.name} (${percent(combo.score)}${combo.chosen ? ", chosen" : ""})`;

function trialBrowser(section, data, combos) {
  const [which, filter] = section.querySelectorAll("select");
  const search = section.querySelector("input");
  fillSelect(which, combos.map(comboName), data.first);
  const show = sortableTable(section.querySelector(".table"), [
    { title: "Datapoint", key: trialName, show: (trial) => link(trialName(trial), () => showTrial(data, trial)) },
    { title: "End", key: (trial) => trial.end },
    number("Score", (trial) => trial.score, grade),
    number("Cost", (trial) => trial.cost, usd),
    number("Latency", (trial) => trial.latency, seconds),
    ...(data.texts.length > 1
      ? [{ title: "Output or failure", show: (trial) => clipped(trial.output || trial.message), className: "text" }]
      : []),
  ], { pageSize: 8 });

  function draw() {
    const wanted = search.value.toLowerCase();
    show(sorted(trialsOf(data, combos[which.value]), trialName).filter((trial) =>
      (filter.value === "all" || trial.score !== 1) &&
      [trial.datapoint, trial.end, trial.output, trial.message].some((text) => text.toLowerCase().includes(wanted))));
  }

  which.onchange = filter.onchange = search.oninput = draw;
  draw();
  return (combo) => {
    if (!combo || combo.policy) return;
    which.value = combo.index;
    draw();
    section.scrollIntoView();
    which.focus({ preventScroll: true });
  };
}

function flipTable(section, data, combos) {
  const trials = new Map();
  for (const trial of sorted(combos.flatMap((combo) => trialsOf(data, combo)), (each) => each.score)) {
    if (!trials.has(trial.datapoint)) trials.set(trial.datapoint, trial); // The worst repeat.
  }
  const show = ([id]) => (trials.has(id) ? link(id, () => showTrial(data, trials.get(id))) : id);
  const output = ([id]) => clipped(trials.get(id)?.output || trials.get(id)?.message || "");
  sortableTable(section.querySelector(".table"), [
    { title: "Datapoint", key: ([id]) => id, show },
    number("Baseline", ([, before]) => before, grade),
    number("Now", ([, , after]) => after, grade),
    ...(data.texts.length > 1 ? [{ title: "Output or failure", show: output, className: "text" }] : []),
  ])(data.flips);
}

function sideBySide(section, data, combos) {
  const selects = [...section.querySelectorAll("select")];
  selects.forEach((select, side) => fillSelect(select, combos.map(comboName), [data.first, data.second][side]));
  const mean = (trials) => trials.reduce((sum, trial) => sum + trial.score, 0) / trials.length;
  const sideColumn = (title, side) => ({
    title,
    key: (row) => mean(row.sides[side]),
    show: (row) => row.sides[side].flatMap((trial) => [
      el("div", {}, link(`${trial.end}, score ${grade(trial.score)}`, () => showTrial(data, trial))),
      clipped(trial.output || trial.message),
    ]),
  });
  const columns = [{ title: "Datapoint", key: (row) => row.datapoint }, sideColumn("A", 0), sideColumn("B", 1)];
  const show = sortableTable(section.querySelector(".table"), columns, { pageSize: 6 });

  function byDatapoint(select) {
    const groups = new Map();
    for (const trial of trialsOf(data, combos[select.value])) {
      if (trial.score !== null) groups.set(trial.datapoint, [...(groups.get(trial.datapoint) ?? []), trial]);
    }
    return groups;
  }

  function draw() {
    const [ours, theirs] = selects.map(byDatapoint);
    const shared = [...ours.keys()].filter((datapoint) => theirs.has(datapoint)).map((datapoint) => {
      const sides = [ours.get(datapoint), theirs.get(datapoint)];
      return { datapoint, sides, gap: mean(sides[0]) - mean(sides[1]) };
    });
    const differing = shared.filter((row) => Math.abs(row.gap) > 1e-9);
    const ahead = differing.filter((row) => row.gap > 0).length;
    section.querySelector("p").textContent =
      `They differ on ${whole(differing.length)} of ${counted(shared.length, "shared datapoint")}: ` +
      `A is better on ${whole(ahead)}, B on ${whole(differing.length - ahead)}.`;
    const names = selects.map((select, side) => soft(`${"AB"[side]}: ${combos[select.value].lines.join(", ")}`));
    section.querySelector(".names").replaceChildren(...names);
    show(sorted(differing, (row) => Math.abs(row.gap), true));
  }

  selects.forEach((select) => (select.onchange = draw));
  draw();
}
