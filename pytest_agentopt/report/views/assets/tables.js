const number = (title, key, format) => ({ title, key, show: (row) => format(key(row)), className: "number" });

const fittedTo = new WeakMap();

// A table that is too wide for its box becomes a card for each row, in which each cell has its title.
function fitTable(box) {
  const { tHead, tBodies: [body] } = box.querySelector("table");
  for (const row of body.rows) {
    for (const cell of row.cells) cell.dataset.title = tHead.rows[0].cells[cell.cellIndex].textContent;
  }
  box.classList.remove("cards");
  box.classList.toggle("cards", box.scrollWidth > box.clientWidth);
  fittedTo.set(box, box.clientWidth);
}

function fitTables() {
  for (const box of document.querySelectorAll(".fitted")) {
    if (fittedTo.get(box) !== box.clientWidth) fitTable(box);
  }
}

// The up and down arrow keys move to the same link or button in the next row.
function stepThroughRows(event) {
  const way = { ArrowUp: "previousElementSibling", ArrowDown: "nextElementSibling" }[event.key];
  const cell = event.target.closest("td");
  const next = way && cell?.parentElement[way]?.cells[cell.cellIndex].querySelector("button");
  if (!next) return;
  event.preventDefault();
  next.focus();
}

// A column is {title, key, show, className}. Only a page of rows is in the document at a time.
function sortableTable(host, columns, { pageSize = 12, rowClass = () => "" } = {}) {
  let rows = [];
  let shown = pageSize;
  let order = null;
  const body = el("tbody", { onkeydown: stepThroughRows });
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
      columns.map(({ key, show = key, className = "" }) => el("td", { className }, ...[show(row)].flat()));
    body.replaceChildren(...page.map((row) => el("tr", { className: rowClass(row) }, ...cells(row))));
    status.textContent = rows.length > page.length ? `${page.length} of ${whole(rows.length)}` : "";
    more.hidden = rows.length <= shown;
    fitTable(box);
  }

  more.onclick = () => {
    const first = shown;
    shown += 100;
    draw();
    body.children[first].querySelector("button")?.focus();
  };
  const table = el("table", {}, el("thead", {}, el("tr", {}, ...heads)), body);
  const box = el("div", { className: "fitted" }, table);
  table.style.setProperty("--after-first", columns.length - 1);
  host.replaceChildren(box, el("div", { className: "bar" }, status, more));
  return (newRows) => {
    [rows, shown] = [newRows, pageSize];
    draw();
  };
}
