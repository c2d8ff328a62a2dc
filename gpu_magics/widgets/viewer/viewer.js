// The array viewer's page. The kernel draws the statistics and pictures; this adds the table and its controls.
import { el, hideStaticForm, send } from "../common.js";

const NOTICE_DELAY_MS = 500;
const figure = (number) => number.toLocaleString("en");

function render({ model, el: host }) {
  const head = el("div", { class: "gm-head", click: pickFromHeatMap });
  const slicer = el("div", { class: "gm-controls" });
  const pagers = [pager(0, "↑", "↓"), pager(1, "←", "→")];
  const jump = el("input", {
    "aria-label": "Go to index",
    keydown: (event) => event.key === "Enter" && request({ typed: jump.value }),
  });
  const finders = el("span");
  const refresh = button("Refresh", "Compute the statistics and pictures again", () => request({ refresh: true }));
  const controls = el("div", { class: "gm-controls" }, ...pagers.map((each) => each.node), jump, finders, refresh);
  const table = el("div", { class: "gm-page" });
  const notice = el("div", { class: "gm-notice", role: "status" });
  const classes = "gm-widget gm-viewer mathjax_ignore tex2jax_ignore";
  // Without the attribute, JupyterLab handles typed keys as its own shortcuts.
  host.append(el("div", { class: classes, "data-lm-suppress-shortcuts": "" }, head, slicer, controls, table, notice));
  host.append(hideStaticForm(model));
  let timer;

  function request(message) {
    clearTimeout(timer);
    if (send(model, message)) timer = setTimeout(showNotice, NOTICE_DELAY_MS, "Waiting for the kernel…");
    else showNotice("The kernel that made this view is gone. Run the cell again.");
  }

  function showNotice(words) {
    notice.textContent = words;
    notice.hidden = !words;
  }

  /** Moves along the axes in `changes`, and keeps the position on the others. */
  function move(changes, { axes = model.get("_body").axes, marked = false } = {}) {
    request({ position: model.get("_body").position.map((i, axis) => changes[axis] ?? i), axes, marked });
  }

  function button(text, title, click) {
    return el("button", { title, "aria-label": text.length > 1 ? text : title, click }, text);
  }

  /** Makes the buttons and the range for the rows (direction 0) or the columns (1). */
  function pager(direction, back, forth) {
    const noun = direction ? "columns" : "rows";
    const turn = (pages) => () => {
      const { axes, first, steps } = model.get("_body");
      move({ [axes[direction]]: first[direction] + pages * steps[direction] });
    };
    const buttons = [button(back, `Previous ${noun}`, turn(-1)), button(forth, `Next ${noun}`, turn(1))];
    const range = el("span", { class: "gm-range" });
    const node = el("span", {}, ...buttons, range);
    function update({ axes, first, steps }, shape) {
      const [start, length] = [first[direction], shape[axes[direction]]];
      const end = Math.min(start + steps[direction], length);
      node.hidden = !(length > steps[direction]);
      if (node.hidden) return;
      [buttons[0].disabled, buttons[1].disabled] = [start === 0, end === length];
      const what = axes.length > 1 ? noun : "values";
      range.textContent = `${what} ${figure(start)}–${figure(end - 1)} of ${figure(length)}`;
    }
    return { node, update };
  }

  function pickFromHeatMap(event) {
    if (!event.target.matches(".gm-heat-map > img")) return;
    const { shape, cell } = model.get("_head");
    const box = event.target.getBoundingClientRect();
    const shares = [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
    const changes = model.get("_body").axes.map((axis, direction) => {
      const drawn = Math.ceil(shape[axis] / cell[direction]) * cell[direction];
      return [axis, Math.max(Math.min(Math.floor(shares[direction] * drawn), shape[axis] - 1), 0)];
    });
    move(Object.fromEntries(changes), { marked: true });
  }

  function axisPicker(direction, count) {
    const { axes } = model.get("_body");
    const name = direction ? "columns" : "rows";
    function change() {
      const axis = Number(select.value);
      const others = axes.map((old) => (old === axis ? axes[direction] : old));
      move({}, { axes: others.with(direction, axis) });
    }
    const options = Array.from({ length: count }, (_, axis) => el("option", { value: axis }, `axis ${axis}`));
    const select = el("select", { "aria-label": `Axis of the ${name}`, change }, ...options);
    select.value = axes[direction];
    return el("label", {}, name, select);
  }

  function indexPicker(axis, length) {
    const change = () => input.reportValidity() && move({ [axis]: input.valueAsNumber });
    const limits = { type: "number", min: 0, max: length - 1, required: "" };
    const input = el("input", { ...limits, "aria-label": `Index on axis ${axis}`, "data-axis": axis, change });
    return el("label", {}, `axis ${axis}`, input, `of ${figure(length)}`);
  }

  function drawSlicer({ axes, position, cells }, { shape, isRecords }) {
    slicer.hidden = shape.length < 3 || !cells.length;
    if (slicer.hidden) return;
    // Rebuilding it for every page would take the focus from an input that is in use.
    if (slicer.dataset.layout !== (slicer.dataset.layout = `${axes} ${shape}`)) {
      const pickers = isRecords ? [axisPicker(0, shape.length - 1)] : [0, 1].map((d) => axisPicker(d, shape.length));
      const fixed = shape.flatMap((length, axis) => (axes.includes(axis) ? [] : [indexPicker(axis, length)]));
      slicer.replaceChildren(...fixed, ...pickers);
    }
    for (const input of slicer.querySelectorAll("input")) input.value = position[input.dataset.axis];
  }

  function drawTable({ row_labels, column_labels, cells, first, axes, position, marked }) {
    const [down, across = 0] = axes.map((axis, direction) => position[axis] - first[direction]);
    const width = column_labels.length;
    const mark = marked ? (axes.length > 1 ? down * width + across : down) : -1;
    const rows = cells.map((row, r) => {
      const values = row.map((text, c) => {
        const kind = /^-?nan$|nanj\)?$|^\(nan/.test(text) ? "gm-nan" : /^-?inf$/.test(text) ? "gm-inf" : "";
        return el("td", { class: kind, "aria-current": r * width + c === mark }, text);
      });
      return el("tr", {}, el("th", {}, row_labels[r]), ...values);
    });
    const titles = el("tr", {}, ...["", ...column_labels].map((label) => el("th", {}, label)));
    table.replaceChildren(el("table", {}, el("thead", {}, titles), el("tbody", {}, ...rows)));
    table.hidden = !cells.length;
  }

  function drawHead() {
    const { html, shape, findable } = model.get("_head");
    head.innerHTML = html; // made by display blocks, which escape the user's text
    jump.placeholder = `Go to ${shape.map((length) => Math.floor(length / 2)).join(", ")}`;
    jump.hidden = shape.reduce((size, length) => size * length, 1) < 2;
    const finder = (kind) => button(`First ${kind}`, `Go to the first ${kind}`, () => request({ find: kind }));
    finders.replaceChildren(...findable.map(finder));
    finders.hidden = !findable.length;
  }

  function drawBody() {
    const [body, facts] = [model.get("_body"), model.get("_head")];
    clearTimeout(timer);
    showNotice(body.notice ?? "");
    drawSlicer(body, facts);
    for (const each of pagers) each.update(body, facts.shape);
    drawTable(body);
  }

  model.on("change:_head", drawHead);
  model.on("change:_body", drawBody);
  drawHead();
  drawBody();
  return () => clearTimeout(timer);
}

export default { render };
