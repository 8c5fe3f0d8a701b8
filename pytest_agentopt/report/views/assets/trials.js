const clipped = (...text) => el("div", { className: "clip" }, ...text);
// A trial that has both an output and a failure, such as a judge's reason, shows one below the other.
const gist = (data, trial) =>
  trial.output && trial.message
    ? el("div", {}, clipped(trial.output), el("div", { className: "clip soft" }, trial.message))
    : clipped(trial.output || trial.message || (repliesOf(data, trial).at(-1)?.[1] ?? ""));
const gistColumns = (data, trialOf) =>
  data.texts.length > 1
    ? [{ title: "Output or failure", show: (row) => (trialOf(row) ? gist(data, trialOf(row)) : ""), className: "text" }]
    : [];

function comboPicker(host, title, data, index, onpick) {
  // A policy's gate sends each combo different datapoints, so there a combo's mean says nothing.
  const about = (combo) => (data.isSearch ? [percent(combo.score), ...(combo.marks ?? [])].join(", ") : counted(combo.trials, "trial"));
  const state = picker(host, title, data.combos, (combo) => `${combo.name} (${about(combo)})`, onpick);
  state.set(data.combos[index]);
  host.hidden = data.combos.length < 2;
  return state;
}

function trialBrowser(section, data) {
  const [filter, search, status] = ["select", "input", "p[role=status]"].map((each) => section.querySelector(each));
  const which = comboPicker(section.querySelector(".pick"), "Combo", data, data.first, draw);
  const show = sortableTable(section.querySelector(".table"), [
    { title: "Datapoint", key: trialName, show: (trial) => link(trialName(trial), () => showTrial(data, trial)), className: "name" },
    { title: "End", key: (trial) => trial.end },
    number("Score", (trial) => trial.score, grade),
    number("Cost", (trial) => trial.cost, usd),
    number("Latency", (trial) => trial.latency, seconds),
    ...gistColumns(data, (trial) => trial),
  ], { pageSize: 8 });

  function draw() {
    const [listed, wanted] = [trialsOf(data, which.value), search.value.toLowerCase()];
    const replies = (trial) => (trial.said.length ? callsOf(data, trial).map((call) => call.reply?.text ?? "") : []);
    const has = (trial) =>
      [trial.datapoint, trial.end, trial.output, trial.message, ...replies(trial)].some((text) => text.toLowerCase().includes(wanted));
    const found = listed.filter((trial) => (filter.value === "all" || trial.score !== 1) && (!wanted || has(trial)));
    status.textContent = listed.length < which.value.trials
      ? `This page has room for ${listed.length ? whole(listed.length) : "none"} of this combo's ${counted(which.value.trials, "trial")}.`
      : found.length ? "" : "No trial matches.";
    show(sorted(found, trialName));
  }

  filter.onchange = search.oninput = draw;
  draw();
  return (combo) => {
    if (!combo || combo.policy) return;
    which.set(combo);
    draw();
    section.scrollIntoView();
    (section.querySelector("tbody button") ?? search).focus({ preventScroll: true });
  };
}

function flipTable(section, data) {
  // Under a cascade a datapoint has a trial for each stage. The gate names the one that answered.
  const trials = new Map(data.combos.flatMap((combo) => trialsOf(data, combo)).map((trial) => [trial.rerun, trial]));
  const trialOf = (flip) => trials.get(flip.rerun);
  const show = (flip) => (trialOf(flip) ? link(flip.datapoint, () => showTrial(data, trialOf(flip))) : flip.datapoint);
  const again = { title: "Run again", show: (flip) => flip.again.map(grade).join(", "), className: "number" };
  sortableTable(section.querySelector(".table"), [
    { title: "Datapoint", key: (flip) => flip.datapoint, show, className: "name" },
    number("Baseline", (flip) => flip.before, grade),
    number("Now", (flip) => flip.after, grade),
    ...(data.flips.some((flip) => flip.again.length) ? [again] : []),
    ...gistColumns(data, trialOf),
  ])(data.flips);
}
