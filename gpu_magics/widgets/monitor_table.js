// More GPUs than there is room to chart: a row for each, sortable. The chosen one gets the chart.
import { el, size } from "./common.js";
import { percent, refill, swatch } from "./monitor_card.js";
import { LAYERS } from "./monitor_link.js";

const FIGURES = { Used: size, "In use": size, Cached: size, Peak: size, "Util.": percent };
const HEADINGS = ["Device", "Fullness", ...Object.keys(FIGURES)];
const collator = new Intl.Collator("en", { numeric: true });

export class DeviceTable {
  chosen = 0;
  #rows = [];
  #sort = { column: 0, sign: 1 };

  constructor(redraw) {
    this.redraw = redraw;
    this.headings = HEADINGS.map((title, column) => {
      const click = () => {
        this.#sort = { column, sign: column === this.#sort.column ? -this.#sort.sign : column ? -1 : 1 };
        redraw();
      };
      return el("th", {}, el("button", { click }, title));
    });
    this.body = el("tbody", { keydown: (event) => this.#key(event), "data-lm-suppress-shortcuts": "" });
    const table = el("table", {}, el("thead", {}, el("tr", {}, ...this.headings)), this.body);
    this.node = el("div", { class: "gm-table" }, table);
  }

  draw(tracks, sources, scene) {
    const values = sources.map((source, index) => this.#fill(index, tracks[index], source, scene));
    const { column, sign } = this.#sort;
    this.headings.forEach((heading, i) => {
      heading.ariaSort = i !== column ? null : sign > 0 ? "ascending" : "descending";
    });
    const compare = (a, b) =>
      column ? Number.isNaN(a) - Number.isNaN(b) || sign * (a - b) : sign * collator.compare(a, b);
    const order = [...values.keys()].sort((a, b) => compare(values[a][column], values[b][column]) || 0);
    const focused = this.body.querySelector(":focus");
    refill(this.body, order, () => order.map((index) => this.#rows[index]));
    if (focused && !focused.matches(":focus")) focused.focus({ preventScroll: true });
  }

  /** Returns the row's values, by column. */
  #fill(index, track, source, scene) {
    const node = (this.#rows[index] ??= el("tr", { click: () => this.#choose(index) }));
    const row = track?.indexAt(scene.known);
    const at = (column, which = row) => track?.[column][which] ?? NaN;
    const figures = [at("used"), at("inUse"), at("cached"), at("used", track?.peaks.used), at("utilisation")];
    const texts = Object.values(FIGURES).map((format, i) => format(figures[i]));
    refill(node, [source.title, texts], () => {
      const parts = LAYERS.filter((layer) => at(layer) > 0).map((layer) => {
        const part = swatch(layer);
        part.style.width = `${(100 * at(layer)) / source.total}%`;
        return part;
      });
      const bar = el("div", { class: "gm-bar", title: `${texts[0]} of ${size(source.total)}` }, ...parts);
      return [source.title, bar, ...texts].map((content) => el("td", {}, content));
    });
    const chosen = String(index === this.chosen);
    if (node.ariaCurrent !== chosen) Object.assign(node, { ariaCurrent: chosen, tabIndex: index === this.chosen ? 0 : -1 });
    return [source.title, at("used") / source.total, ...figures];
  }

  #choose(index) {
    this.chosen = index;
    this.redraw();
    this.#rows[index].focus();
  }

  #key(event) {
    const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
    if (!next) return;
    event.preventDefault();
    event.stopPropagation();
    next.click();
  }
}
