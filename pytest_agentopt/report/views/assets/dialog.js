const dialog = document.querySelector("dialog");
const repeatName = (trial) => (trial.repeat ? ` #${trial.repeat + 1}` : "") + (trial.extra ? " (run again)" : "");
const trialName = (trial) => trial.datapoint + repeatName(trial);
const result = (trial) => `${trial.end}, score ${grade(trial.score)}`;

function messageBlock({ role, text, tools }, title = role) {
  const uses = tools.map((use) => el("pre", {}, el("b", {}, "Tool call: "), use));
  return el("div", { className: "message" }, el("h5", {}, title), text && el("pre", {}, text), ...uses);
}

// The system prompt and the turns that an earlier reply followed are folded away.
function conversationOf(data, call) {
  const sent = call.sent.map((index) => messageOf(data, index));
  const start = sent.findLastIndex(({ role }, at) => at < sent.length - 1 && /system|assistant/.test(role)) + 1;
  const blocks = (messages) => messages.map((message) => messageBlock(message));
  const onlySystem = sent.slice(0, start).every(({ role }) => role === "system");
  const summary = el("summary", {}, onlySystem ? "System prompt" : counted(start, "earlier message"));
  const earlier = el("details", {}, summary);
  earlier.addEventListener("toggle", () => earlier.append(...blocks(sent.slice(0, start))), { once: true });
  const reply = call.reply ? el("div", { className: "reply" }, messageBlock(call.reply, `${call.role} replied`)) : soft("No reply.");
  return [start > 0 && earlier, ...blocks(sent.slice(start)), reply];
}

function callBlock(data, call) {
  const facts = [
    `cost ${usd(call.cost)}`, `time ${seconds(call.latency)}`, `${whole(call.input)} tokens in`, `${whole(call.output)} out`,
    call.cached && `${whole(call.cached)} cached in`, call.reasoning && `${whole(call.reasoning)} reasoning`,
    call.merged && `${call.merged} calls, summed`, call.notes,
  ];
  return el(
    "li", { className: "call" },
    el("div", {}, el("b", {}, call.role), ` ${call.model}`), soft(facts.filter(Boolean).join(", ")),
    ...(call.sent.length || call.reply ? conversationOf(data, call) : []),
  );
}

function trialColumn(data, trial) {
  const part = (title, ...content) => el("div", { className: "part" }, el("h4", {}, title), ...content);
  const block = (title, text) => text && part(title, el("pre", {}, text));
  const leftOut = () => part(
    "Messages and replies", el("p", {}, "They were left out to keep this page quick. This command shows them:"),
    command(trial.rerun.replace("pytest", "agentopt show")),
  );
  return el(
    "div", { className: "stack trial" },
    soft(trial.combo.fullName + repeatName(trial)),
    el("p", {}, el("b", {}, trial.end), `: score ${grade(trial.score)}, cost ${usd(trial.cost)}, latency ${seconds(trial.latency)}`),
    trial.rerun && part("Rerun", command(trial.rerun)),
    block("Output", trial.output), block("Failure", trial.message), block("Metrics and checks", trial.metrics),
    trial.leftOut && leftOut(),
    trial.calls.length > 0 && part("Calls", el("ol", {}, ...callsOf(data, trial).map((call) => callBlock(data, call)))),
  );
}

// Any other trial of the datapoint can be put beside it: another combo's, stage's or repeat's.
function showTrial(data, trial, beside = null) {
  const [columns, host] = [el("div", { className: "pair" }), el("div")];
  const draw = (other) => {
    dialog.classList.toggle("wide", Boolean(other));
    columns.replaceChildren(...[trial, other].filter(Boolean).map((each) => trialColumn(data, each)));
  };
  const others = data.combos.flatMap((combo) => trialsOn(data, combo, trial.datapoint)).filter((each) => each !== trial);
  const nameOf = (each) => `${each.combo.name}${repeatName(each)}: ${result(each)}`;
  if (others.length) picker(host, "Beside another trial of this datapoint", others, nameOf, draw).set(beside);
  draw(beside);
  const close = el("button", { type: "button", onclick: () => dialog.close() }, "Close");
  dialog.replaceChildren(el(
    "div", { className: "card" },
    el("div", { className: "bar" }, el("h3", { id: "trial-title" }, `Datapoint ${trial.datapoint}`), close),
    trial.prompt && el("div", { className: "part" }, el("h4", {}, "Prompt"), el("pre", {}, trial.prompt)),
    others.length > 0 && host, columns,
  ));
  dialog.showModal();
  dialog.scrollTop = 0;
}

dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
