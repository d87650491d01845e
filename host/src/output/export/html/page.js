/** Joins the flame graph, the function table and the code, for one view at a time. */
class Page {
  constructor() {
    this.code = new Code();
    this.flame = new Flame((id) => this.choose(this.view.rows.find((row) => row[0] === id)));
    byId("views").append(...data.views.map((view) => element("option", {}, view.name)));
    byId("views").onchange = (event) => this.show(event.target.selectedIndex);
    byId("search").oninput = () => this.search();
    onkeydown = (event) => {
      if (event.key === "Escape") this.flame.zoom(0);
      if (event.key !== "/" || event.target === byId("search")) return;
      event.preventDefault();
      byId("search").focus();
    };
  }

  /** @param {number} place */
  show(place) {
    /** @type {View} */
    const view = (this.view = data.views[place]);
    byId("facts").textContent = [`${view.name}: ${amount(view, view.total)}`, data.processor].filter(Boolean).join(" · ");
    const share = { text: (weight) => percent(weight, view.total), whole: view.total };
    const times = [
      { title: "Self time", value: (row) => row[4], text: duration },
      { title: "Total time", value: (row) => row[5], text: duration },
    ];
    const columns = [
      { title: "Self", value: (row) => row[1], ...share },
      { title: "Total", value: (row) => row[2], ...share },
      { title: view.countName === "calls" ? "Calls" : "Samples", value: (row) => row[3], text: grouped },
      ...(view.isTimed ? times : []),
      { title: "Function", value: (row) => data.functions[row[0]][0] },
      { title: "Binary", value: (row) => data.functions[row[0]][1] },
    ];
    this.table = new Table(byId("function-table"), columns, (row) => this.choose(row));
    this.flame.show(view, new Tree(JSON.parse(document.querySelectorAll(".tree")[place].textContent)));
    this.search();
    this.choose(view.rows[0]);
  }

  /** @param {FunctionRow | undefined} row */
  choose(row) {
    if (!row) return;
    this.table.mark(row);
    this.code.show(this.view, row);
  }

  search() {
    const text = byId("search").value.toLowerCase();
    const isFound = text === "" ? null : data.functions.map(([name]) => name.toLowerCase().includes(text));
    this.table.show(this.view.rows.filter((row) => !isFound || isFound[row[0]]));
    if (isFound || this.flame.isFound) this.flame.highlight(isFound);
  }
}

function showLosses() {
  const items = data.losses.map(([label, text]) => element("li", {}, element("b", { className: label }, `${label}: `), text));
  const count = data.losses.filter(([label]) => label !== "note").length;
  if (count === 0) items.unshift(element("li", {}, "Nothing: all that was recorded could be read."));
  byId("losses").append(...items);
  byId("lost-link").textContent = count === 0 ? "" : `${count} warning${count === 1 ? "" : "s"}`;
}

byId("name").textContent = data.name;
for (const id of ["flame", "functions", "code", "search"]) byId(id).hidden = data.views.length === 0;
byId("views").hidden = data.views.length < 2;
byId("structs").hidden = data.structs.length === 0;
byId("locks").hidden = data.locks === null;
byId("heat-meaning").textContent = `a row is a cache line; the more ${data.heatIsExact ? "accesses" : "samples"}, the stronger the colour`;
byId("struct-list").append(...data.structs.map(drawStruct));
showLocks(data.locks ?? []);
showLosses();
const page = new Page();
if (data.views.length > 0) page.show(0);
