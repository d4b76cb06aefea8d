// Shows a log of any length by drawing only the lines in view, and searches it on the server.

/** @typedef {[classes: string, text: string][]} Line */

const LINE_PX = 20;
const PADDING_PX = 16;
/** As the server gives them. */
const PAGE_LINES = 250;
const PAGES_KEPT = 100;
const SPARE_LINES = 40;
/** Browsers cannot lay out much more. A longer log scrolls faster than its scroll bar. */
const MAX_PX = 10_000_000;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

class Log {
  /** By page, oldest first. @type {Map<number, Line[]>} */
  pages = new Map();
  /** The pages that may have changed since they were fetched. @type {Set<number>} */
  stale = new Set();
  /** By line number. @type {Map<number, HTMLElement>} */
  drawn = new Map();
  isLoading = false;
  /** It stays at the end as the log grows. */
  isFollowing = true;
  marked = 0;
  highlighted = "";

  /** @param {HTMLElement} view */
  constructor(view) {
    this.view = view;
    this.rows = element("rows");
    this.total = Number(view.dataset.total);
    this.rows.style.position = "absolute";
    // The lines that came with the page serve until the first are fetched.
    for (const row of this.rows.querySelectorAll("div")) this.drawn.set(Number(row.dataset.line), row);
    view.addEventListener("scroll", () => {
      this.isFollowing = view.scrollTop + view.clientHeight >= view.scrollHeight - LINE_PX;
      this.draw();
    });
    new ResizeObserver(() => this.draw()).observe(view);
    this.resize();
  }

  /**
   * @param {string} what
   * @param {Record<string, string>} query
   */
  async ask(what, query) {
    const { url, query: part } = this.view.dataset;
    const response = await fetch(`${url}/${what}?${part}&${new URLSearchParams(query)}`);
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  /** Pixels of the log for each pixel of scrolling. */
  get scale() {
    const [whole, seen] = [this.total * LINE_PX + PADDING_PX, this.view.clientHeight];
    return whole <= MAX_PX ? 1 : (whole - seen) / (MAX_PX - seen);
  }

  resize() {
    this.view.dataset.total = String(this.total);
    element("extent").style.height = `${Math.min(this.total && this.total * LINE_PX + PADDING_PX, MAX_PX)}px`;
    if (this.isFollowing) this.view.scrollTop = this.view.scrollHeight;
    this.draw();
  }

  /** The log may have grown. */
  update() {
    this.stale.add(pageOf(this.total || 1));
    void this.load();
  }

  /** @param {number} line */
  goTo(line) {
    this.marked = line;
    this.isFollowing = false;
    this.view.scrollTop = (line * LINE_PX - this.view.clientHeight / 2) / this.scale;
    this.draw();
  }

  /** The first and last lines to draw. */
  range() {
    const top = Math.floor((this.view.scrollTop * this.scale) / LINE_PX);
    const count = Math.ceil(this.view.clientHeight / LINE_PX);
    return { first: Math.max(1, top - SPARE_LINES), last: Math.min(this.total, top + count + SPARE_LINES) };
  }

  /** Fetches what is missing, one page at a time, so that fast scrolling skips what it has passed. */
  async load() {
    const { first, last } = this.range();
    const inView = [pageOf(first), pageOf(Math.max(first, last))];
    const page = [...inView.filter((page) => !this.pages.has(page)), ...this.stale][0];
    if (this.isLoading || page === undefined) return;
    this.isLoading = true;
    this.stale.delete(page);
    /** @type {{total: number, lines: Line[]}} */
    const { total, lines } = await this.ask("lines", { from: String(page * PAGE_LINES + 1) }).finally(() => (this.isLoading = false));
    if (total !== this.total && page !== pageOf(this.total || 1)) this.stale.add(pageOf(this.total || 1));
    // Only the last line of a page that was not full can have changed.
    const open = page * PAGE_LINES + (this.pages.get(page)?.length ?? 0);
    this.drawn.get(open)?.classList.add("pending");
    this.pages.delete(page);
    this.pages.set(page, lines);
    for (const old of [...this.pages.keys()].slice(0, -PAGES_KEPT)) this.pages.delete(old);
    this.total = total;
    this.resize();
  }

  /** Rows that stay in view are left alone, so a selection survives. */
  draw() {
    const { first, last } = this.range();
    for (const [number, row] of this.drawn) {
      if (number >= first && number <= last) continue;
      row.remove();
      this.drawn.delete(number);
    }
    /** @type {HTMLElement | null} */
    let next = null;
    for (let number = last; number >= first; number--) {
      let row = this.drawn.get(number);
      if (!row) {
        row = Object.assign(document.createElement("div"), { className: "line pending" });
        row.dataset.line = String(number);
        this.drawn.set(number, this.rows.insertBefore(row, next));
      }
      const line = this.pages.get(pageOf(number))?.[(number - 1) % PAGE_LINES];
      if (line && row.classList.contains("pending")) {
        row.classList.remove("pending");
        row.replaceChildren(...line.map(([className, textContent]) => Object.assign(document.createElement("span"), { className, textContent })));
      }
      row.classList.toggle("current", number === this.marked);
      next = row;
    }
    this.rows.style.top = `${Math.round((first - 1) * LINE_PX - this.view.scrollTop * (this.scale - 1))}px`;
    this.highlight();
    void this.load();
  }

  highlight() {
    const [wanted, ranges] = [this.highlighted.toLowerCase(), /** @type {StaticRange[]} */ ([])];
    const walker = document.createTreeWalker(this.rows, NodeFilter.SHOW_TEXT);
    for (let node; wanted && (node = walker.nextNode()); ) {
      const text = node.textContent?.toLowerCase() ?? "";
      for (let at = text.indexOf(wanted); at >= 0; at = text.indexOf(wanted, at + wanted.length)) {
        ranges.push(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset: at + wanted.length }));
      }
    }
    CSS.highlights?.set("match", new Highlight(...ranges));
  }
}

/** @param {number} line */
const pageOf = (line) => Math.floor((line - 1) / PAGE_LINES);

/** @param {Log} log */
function offerSearch(log) {
  const input = /** @type {HTMLInputElement} */ (element("text"));
  /** @type {{total: number, lines: number[]}} */
  let matches = { total: 0, lines: [] };
  let [searched, linesSearched, place, isSearching] = ["", 0, 0, false];

  /** @param {number} step */
  async function search(step) {
    if (isSearching) return;
    while (searched !== input.value || (step !== 0 && linesSearched !== log.total)) {
      if (searched !== input.value) [place, step] = [0, 0];
      [searched, linesSearched, isSearching] = [input.value, log.total, true];
      const asking = searched ? log.ask("matches", { text: searched }) : Promise.resolve({ total: 0, lines: [] });
      matches = await asking.finally(() => (isSearching = false));
      if (searched === input.value) break;
    }
    const { total, lines } = matches;
    place = (place + step + lines.length) % (lines.length || 1);
    element("found").textContent = total ? `${(place + 1).toLocaleString()} of ${total.toLocaleString()}` : searched && "No match";
    [log.highlighted, log.marked] = [searched, 0];
    const line = lines[place];
    if (line) log.goTo(line);
    else log.draw();
  }

  input.addEventListener("input", () => search(0));
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    void search(event.shiftKey ? -1 : 1);
  });
  element("previous").addEventListener("click", () => search(-1));
  element("search").addEventListener("submit", (event) => {
    event.preventDefault();
    void search(1);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === input) return;
    event.preventDefault();
    input.select();
    input.focus();
  });
}

/**
 * `#L12` in the address is line 12, and a click on a line's number puts it there.
 * @param {Log} log
 */
function offerLinks(log) {
  const follow = () => {
    const line = Number(/^#L(\d+)$/.exec(location.hash)?.[1]);
    if (!line) return;
    log.goTo(line);
    log.view.scrollIntoView({ block: "nearest" });
  };
  addEventListener("hashchange", follow);
  follow();
  log.rows.addEventListener("click", ({ target, clientX }) => {
    if (!(target instanceof HTMLElement) || !target.dataset.line) return;
    if (clientX - log.view.getBoundingClientRect().left > parseFloat(getComputedStyle(target, "::before").width)) return;
    history.replaceState(null, "", `#L${target.dataset.line}`);
    log.marked = Number(target.dataset.line);
    log.draw();
  });
}

const view = document.getElementById("log");
if (view) {
  const log = new Log(view);
  document.addEventListener("refreshed", () => log.update());
  element("part").addEventListener("change", () => /** @type {HTMLFormElement} */ (element("part")).submit());
  offerSearch(log);
  offerLinks(log);
}
