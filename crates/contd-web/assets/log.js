// Shows a log of any length by drawing only the lines in view, and searches it on the server.

/** @typedef {[classes: string, text: string][]} Line */

const LINE_PX = 20;
const PADDING_PX = 16;
/** As the server gives them. */
const PAGE_LINES = 250;
const MATCHES_AT_ONCE = 10_000;
const RECOUNT_MS = 500;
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
  /** The line whose match was last scrolled to sideways. */
  revealed = 0;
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
    const hasGrown = total !== this.total;
    this.total = total;
    this.resize();
    if (hasGrown) this.view.dispatchEvent(new Event("grown"));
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
    const ranges = this.highlighted ? [...this.drawn.values()].flatMap((row) => rangesOf(row, this.highlighted)) : [];
    CSS.highlights?.set("match", new Highlight(...ranges));
    const [first] = this.revealed === this.marked ? [] : ranges.filter((range) => this.drawn.get(this.marked)?.contains(range.startContainer));
    if (!first) return;
    this.revealed = this.marked;
    const left = first.getBoundingClientRect().left - this.rows.getBoundingClientRect().left;
    this.view.scrollLeft = left < this.view.clientWidth * 0.8 ? 0 : left - this.view.clientWidth / 2;
  }
}

/** @param {number} line */
const pageOf = (line) => Math.floor((line - 1) / PAGE_LINES);

/**
 * Where `wanted` stands in a row, even if its colour changes on the way.
 * @param {HTMLElement} row
 * @param {string} wanted
 */
function rangesOf(row, wanted) {
  /** @type {[Node, number][]} */
  const places = [];
  const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    for (let offset = 0; offset < (node.nodeValue?.length ?? 0); offset++) places.push([node, offset]);
  }
  const pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu");
  return [...(row.textContent ?? "").matchAll(pattern)].map(({ 0: text, index }) => {
    const [range, start, end] = [new Range(), places[index], places[index + text.length - 1]];
    if (start) range.setStart(...start);
    if (end) range.setEnd(end[0], end[1] + 1);
    return range;
  });
}

/** @param {Log} log */
function offerSearch(log) {
  const input = /** @type {HTMLInputElement} */ (element("text"));
  /** A stretch of the matches, from number `skipped` on. */
  let known = { text: "", lineCount: 0, skipped: 0, total: 0, lines: /** @type {number[]} */ ([]) };
  let place = 0;
  let turn = Promise.resolve();

  async function fetchMatches() {
    const wanted = { text: input.value, lineCount: log.total, skipped: place - (place % MATCHES_AT_ONCE) };
    if (wanted.text === known.text && wanted.lineCount === known.lineCount && wanted.skipped === known.skipped) return;
    const found = wanted.text ? await log.ask("matches", { text: wanted.text, from: String(wanted.skipped + 1) }) : { total: 0, lines: [] };
    known = { ...wanted, ...found };
  }

  /** With no `step`, it counts again and stays where it is. @param {number} [step] */
  async function move(step) {
    if (input.value !== known.text) [place, step] = [0, 0];
    await fetchMatches();
    place = (place + (step ?? 0) + known.total) % (known.total || 1);
    await fetchMatches();
    const { text, total, lines, skipped } = known;
    element("found").textContent = total ? `${(place + 1).toLocaleString()} of ${total.toLocaleString()}` : text && "No match";
    log.highlighted = text;
    const line = lines[place - skipped];
    if (step === undefined) return log.draw();
    [log.marked, log.revealed] = [0, 0];
    return line ? log.goTo(line) : log.draw();
  }

  /** @param {number} [step] */
  const search = (step) => (turn = turn.then(() => move(step)).catch(() => void (element("found").textContent = "The search failed")));

  let isCounting = false;
  log.view.addEventListener("grown", () => {
    if (isCounting || !input.value) return;
    isCounting = true;
    setTimeout(() => search().then(() => (isCounting = false)), RECOUNT_MS);
  });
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
