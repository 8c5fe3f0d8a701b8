function sideBySide(section, data) {
  const [filter, status] = ["select", "p[role=status]"].map((each) => section.querySelector(each));
  const sides = [...section.querySelectorAll(".pick")].map((host, side) =>
    comboPicker(host, "AB"[side], data, [data.first, data.second][side], draw));
  const trialsIn = (row, side) => trialsOn(data, sides[side].value, row.datapoint).filter((trial) => !trial.extra);

  function said(trial) {
    const replies = repliesOf(data, trial);
    const rest = [trial.output, trial.message].filter((text) => text && !replies.some(([, reply]) => reply === text));
    return [...replies.map(([role, text]) => clipped(el("b", {}, `${role}: `), text)), ...rest.map((text) => clipped(text))];
  }

  function sideCell(row, side) {
    const trials = trialsIn(row, side);
    if (!trials.length) return [`score ${grade(row.scores[side])}`, soft("This page has no room for the trial.")];
    return trials.flatMap((trial) => [el("div", {}, link(result(trial), () => showTrial(data, trial))), ...said(trial)]);
  }

  function bothLink(row) {
    // Among repeats, the two that show the difference.
    const [ours, theirs] = [0, 1].map((side) => sorted(trialsIn(row, side), (trial) => trial.score, (row.gap > 0) !== (side === 1))[0]);
    return ours && theirs && ours !== theirs ? link(row.datapoint, () => showTrial(data, ours, theirs)) : row.datapoint;
  }

  const show = sortableTable(section.querySelector(".table"), [
    { title: "Datapoint", key: (row) => row.datapoint, show: bothLink },
    ...["A", "B"].map((title, side) => ({ title, key: (row) => row.scores[side], show: (row) => sideCell(row, side) })),
  ], { pageSize: 6 });

  function draw() {
    const [ours, theirs] = sides.map((side) => scoresOf(data, side.value));
    if (!ours || !theirs) {
      status.textContent = `This page has no room for the scores of ${ours ? "B" : "A"}. --agentopt-csv has them.`;
      return show([]);
    }
    const shared = [...ours].filter(([datapoint]) => theirs.has(datapoint)).map(([datapoint, score]) => (
      { datapoint, scores: [score, theirs.get(datapoint)], gap: score - theirs.get(datapoint) }
    ));
    const differing = shared.filter((row) => row.gap);
    const ahead = differing.filter((row) => row.gap > 0).length;
    status.textContent = shared.length
      ? `Both ran ${counted(shared.length, "datapoint")}. A scores higher on ${whole(ahead)}, ` +
        `B on ${whole(differing.length - ahead)}, and they tie on ${whole(shared.length - differing.length)}.`
      : "No datapoint has a score from both.";
    show(sorted(sorted(filter.value === "all" ? shared : differing, (row) => row.datapoint), (row) => Math.abs(row.gap), true));
  }

  filter.onchange = draw;
  draw();
}
