// Every string in the data is untrusted. It reaches the page only as a text node.
function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== false && child !== ""));
  return node;
}

const known = (format) => (value) => (value === null ? "unknown" : format(value));
const whole = known((value) => value.toLocaleString("en-US"));
const percent = known((share) => `${(share * 100).toFixed(1)}%`);
const figure = known((value) => value.toLocaleString("en-US", { maximumSignificantDigits: 4 }));
const grade = (score) => (score === null ? "none" : String(+score.toFixed(3)));
const seconds = known((time) => {
  if (time > 0 && time < 0.1) return `${+(time * 1000).toPrecision(2)}ms`;
  return `${time.toFixed(time < 10 ? 2 : 1)}s`;
});
const usd = known((amount) => {
  const digits = amount < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 };
  const [dollars, cents = ""] = amount.toLocaleString("en-US", digits).split(".");
  return `$${dollars}.${cents.padEnd(2, "0")}`;
});
const between = (interval, format) => (interval ? interval.map(format).join(" to ") : "");
const figureOf = (combo, key, format) => `${combo[`${key}AtWorst`] ? "up to " : ""}${format(combo[key])}`;
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const soft = (text) => el("div", { className: "soft" }, text);
const link = (text, onclick) => el("button", { type: "button", className: "link", onclick }, text);

function fillSelect(select, labels, selected) {
  select.replaceChildren(...labels.map((label, index) => new Option(label, index)));
  select.value = selected;
}

const collator = new Intl.Collator("en", { numeric: true });

function sorted(rows, key, descending) {
  return rows.slice().sort((first, second) => {
    const [a, b] = [key(first), key(second)];
    if (a === null || b === null) return (a === null) - (b === null); // Unknown goes last.
    return (typeof a === "string" ? collator.compare(a, b) : a - b) * (descending ? -1 : 1);
  });
}

const matches = (text, query) => query.toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));

function command(text) {
  const code = el("pre", { className: "command" }, text);
  const copy = el("button", { type: "button", ariaLive: "polite" }, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(code);
    // A page that is served over plain HTTP has no `navigator.clipboard`.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    copy.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
  };
  copy.onblur = () => (copy.textContent = "Copy");
  return el("div", { className: "copyable" }, code, copy);
}

const MOST_CHOICES = 50;

// This stands in for a <select>, which cuts long names and cannot be searched.
function picker(host, title, choices, nameOf, onpick) {
  const current = el("summary");
  const filter = el("input", { type: "search", autocomplete: "off", placeholder: "Filter", ariaLabel: `Filter: ${title}` });
  const list = el("div", { className: "choices" });
  const box = el("details", { className: "picker" }, current, filter, list);
  const state = {
    value: null,
    set(choice) {
      state.value = choice;
      current.replaceChildren(el("span", { className: "soft" }, `${title} `), choice ? nameOf(choice) : "");
    },
  };
  const close = () => {
    box.open = false;
    current.focus();
  };
  filter.oninput = () => {
    const found = choices.filter((choice) => matches(nameOf(choice), filter.value));
    const buttons = found.slice(0, MOST_CHOICES).map((choice) => {
      const onclick = () => {
        state.set(choice);
        close();
        onpick(choice);
      };
      return el("button", { type: "button", tabIndex: -1, ariaCurrent: choice === state.value, onclick }, nameOf(choice));
    });
    const rest = found.length - buttons.length;
    list.replaceChildren(...buttons, rest ? soft(`Filter to see ${whole(rest)} more.`) : found.length ? "" : soft("Nothing matches."));
  };
  current.onclick = (event) => {
    event.preventDefault();
    if (box.open) return close();
    [box.open, filter.value] = [true, ""];
    filter.oninput();
    filter.focus();
  };
  box.onkeydown = (event) => {
    const stops = [filter, ...list.querySelectorAll("button")];
    const at = stops.indexOf(event.target);
    const act = {
      ArrowDown: () => stops[at + 1]?.focus(),
      ArrowUp: () => stops[at - 1]?.focus(),
      Enter: at === 0 && (() => stops[1]?.click()),
      Escape: close,
    }[event.key];
    if (!box.open || !act) return;
    event.preventDefault();
    act();
  };
  state.set(null);
  host.replaceChildren(box);
  return state;
}
