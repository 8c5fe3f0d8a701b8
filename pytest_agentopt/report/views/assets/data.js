// Unpacks what page_trials.py and page_conversations.py packed.
function trialsOf(data, combo) {
  combo.unpacked ??= data.trials[combo.index].map(
    ([datapoint, repeat, end, score, cost, latency, head, tail, output, message, metrics, extra, said, calls]) => ({
      combo, repeat, score, cost, latency, calls, extra,
      datapoint: data.names[datapoint], end: data.names[end], metrics: data.names[metrics],
      rerun: data.names[head] + data.names[tail], output: data.texts[output], message: data.texts[message],
      prompt: data.texts[data.prompts[datapoint] ?? 0], said: Array.isArray(said) ? said : [], leftOut: said === 1,
    }),
  );
  return combo.unpacked;
}

const trialsOn = (data, combo, datapoint) => trialsOf(data, combo).filter((trial) => trial.datapoint === datapoint);

function messageOf(data, index) {
  const [role, text, ...uses] = data.messages[index].map((each) => data.texts[each]);
  const tools = uses.flatMap((name, at) => (at % 2 ? [] : `${name}(${uses[at + 1]})`));
  return { role, text, tools };
}

function callsOf(data, trial) {
  return trial.calls.map(([kind, input, output, cost, latency, cached, reasoning, merged], at) => {
    const [role, model, notes] = data.names[kind].split("\n");
    const [reply = -1, ...sent] = trial.said[at] ?? [];
    return {
      role, model, notes, input, output, cost, latency, cached, reasoning, merged, sent,
      reply: reply < 0 ? null : messageOf(data, reply),
    };
  });
}

// Each role's last reply, as [role, text]. Calls that may be of different roles all keep theirs.
function repliesOf(data, trial) {
  const answered = trial.said.length ? callsOf(data, trial).filter((call) => call.reply) : [];
  const isUnsure = (role) => !data.roles.includes(role) && (role.includes(" or ") || (role === "agent" && data.roles.length > 1));
  const keyed = answered.map(({ role, reply }, at) => [isUnsure(role) ? at : role, [role, reply.text || reply.tools.join("\n")]]);
  return [...new Map(keyed).values()];
}

// A combo's mean score by datapoint, or null if the page had no room for it.
function scoresOf(data, combo) {
  if (!data.scores[combo.index]) return null;
  const scores = new Map();
  let place = 0;
  for (const each of data.scores[combo.index]) {
    if (Array.isArray(each)) [place] = each;
    else scores.set(data.names[place++], each);
  }
  return scores;
}
