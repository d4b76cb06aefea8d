// Keeps a page current. When a run changes, it fetches the page again and mends each region.

const BETWEEN_TRIES_MS = 2000;
const TICK_MS = 1000;

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Makes `old` like `fresh`, keeping what can be kept: focus, scrolling and open sections.
 * @param {ChildNode} old
 * @param {ChildNode} fresh
 */
function mend(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element) || old.tagName !== fresh.tagName || old.id !== fresh.id) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const [had, wanted] = [[...old.childNodes], [...fresh.childNodes]];
  wanted.forEach((child, index) => (had[index] ? mend(had[index], child) : old.append(child)));
  had.slice(wanted.length).forEach((child) => child.remove());
}

/** Takes the regions of a page. @param {string} html */
export function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  for (const region of fresh.querySelectorAll("[data-region]")) {
    const old = document.getElementById(region.id);
    if (old) mend(old, region);
  }
  document.body.toggleAttribute("data-live", fresh.body.hasAttribute("data-live"));
  document.dispatchEvent(new Event("refreshed"));
  if (isStale) void refresh();
}

let isRefreshing = false;
let isStale = false;

async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    while (isStale && document.body.hasAttribute("data-live")) {
      isStale = false;
      const address = location.href;
      const response = await fetch(address);
      if (!response.ok) return;
      const html = await response.text();
      if (address === location.href) show(html);
      else isStale = true;
    }
  } catch {
    // The next change tries again.
  } finally {
    isRefreshing = false;
  }
}

let listening = new AbortController();
let isConnected = false;

// A browser allows six connections to a host, so a hidden tab gives up its own.
async function listen() {
  listening.abort();
  if (document.hidden || document.body.hasAttribute("data-public")) return;
  const { signal } = (listening = new AbortController());
  while (!signal.aborted) {
    try {
      const response = await fetch(new URL("changes", import.meta.url), { signal });
      const reader = response.body?.getReader();
      for (let read; (read = await reader?.read()) && !read.done; ) {
        if (new TextDecoder().decode(read.value).includes("locked")) return location.reload();
        isConnected = true;
        void refresh();
      }
    } catch {
      // The UI has ended, or the tab was hidden.
    }
    const wasConnected = isConnected;
    isConnected = false;
    await sleep(wasConnected ? 100 : BETWEEN_TRIES_MS);
  }
}

document.addEventListener("visibilitychange", listen);
void listen();

// Durations grow though nothing is stored.
setInterval(() => isConnected && document.querySelector(".state.running") && refresh(), TICK_MS);

// One click starts one run.
document.addEventListener("submit", ({ target, submitter, defaultPrevented }) => {
  if (!defaultPrevented && target instanceof HTMLFormElement && target.method === "post" && submitter instanceof HTMLButtonElement) {
    setTimeout(() => (submitter.disabled = true));
    addEventListener("pageshow", () => (submitter.disabled = false), { once: true });
  }
});
