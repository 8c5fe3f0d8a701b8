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

// A column is {title, key, show, className}. Only a page of rows is in the document at a time.
function sortableTable(host, columns, { pageSize = 12, rowClass = () => "" } = {}) {
  let rows = [];
  let shown = pageSize;
  let order = null;
  const body = el("tbody");
  const status = el("span", { className: "soft", role: "status" });
  const more = el("button", { type: "button" }, "Show more");
  const heads = columns.map((column) => {
    const onclick = () => {
      const numeric = column.className === "number";
      order = { column, descending: order?.column === column ? !order.descending : numeric };
      draw();
    };
    const title = column.key ? el("button", { type: "button", onclick }, column.title) : column.title;
    return el("th", { scope: "col", className: column.className ?? "" }, title);
  });

  function draw() {
    heads.forEach((head, index) => {
      const direction = order?.descending ? "descending" : "ascending";
      head.ariaSort = order?.column === columns[index] ? direction : null;
    });
    const page = (order ? sorted(rows, order.column.key, order.descending) : rows).slice(0, shown);
    const cells = (row) =>
      columns.map(({ title, key, show = key, className = "" }) => {
        const cell = el("td", { className }, ...[show(row)].flat());
        cell.dataset.title = title; // On a phone a row is a card, and each cell has its title.
        return cell;
      });
    body.replaceChildren(...page.map((row) => el("tr", { className: rowClass(row) }, ...cells(row))));
    status.textContent = rows.length > page.length ? `${page.length} of ${whole(rows.length)}` : "";
    more.hidden = rows.length <= shown;
  }

  more.onclick = () => {
    const first = shown;
    shown += 100;
    draw();
    body.children[first].querySelector("button")?.focus();
  };
  const table = el("table", {}, el("thead", {}, el("tr", {}, ...heads)), body);
  host.replaceChildren(
    el("div", { className: "scroll", tabIndex: 0 }, table),
    el("div", { className: "bar" }, status, more),
  );
  return (newRows) => {
    [rows, shown] = [newRows, pageSize];
    draw();
  };
}
