// A list worked from the keyboard, one answer of one item at a time.

import { Failure, get } from "./api.js";
import { conversation } from "./content.js";
import { button, el, fill, link, notice, toast } from "./dom.js";
import { number } from "./format.js";
import { detail, entry } from "./queue_item.js";
import { appeared, isTooSoon } from "./settle.js";

const PAGE = 50;
const SYNC_MS = 15000;
const GONE = "This is not waiting any more. It has expired or been deleted, or someone else finished it.";

/**
 * `kind` says what differs between queues:
 * name, title, lead, finishedLead and empty; everyRoute; isDone(item); first(item), the answer to start on; tags(item, attempt);
 * about(item, why), for more facts; below(item, queue), for a form; finished(query) and waiting(query), for a page of items;
 * and commands, each {key, label, run, tone, harmless}. A harmless one saves nothing.
 */
export class Queue {
  items = [];
  next = null;
  at = 0;
  chosen = 0;
  node = el("div");
  #busy = false;
  #shown = null;
  // A listing that was on its way may still hold them.
  #removed = new Set();
  // Kept, so that what was unfolded stays so from one answer to the next.
  #conversations = new WeakMap();

  constructor(kind, { route, query, signal, refresh }) {
    Object.assign(this, { kind, route, signal, refresh });
    this.showsFinished = query?.get("show") === "finished";
    document.addEventListener("keydown", (event) => this.#pressed(event), { signal });
  }

  get moves() {
    const answers = this.item.attempts.length;
    return [
      { key: "j", label: "Next", run: () => this.step(1) },
      { key: "k", label: "Previous", run: () => this.step(-1) },
      answers > 1 && { key: "l", label: "Next answer", run: () => this.go(this.at, (this.chosen + 1) % answers) },
    ].filter(Boolean).map((move) => ({ ...move, harmless: true }));
  }

  get item() {
    return this.items[this.at];
  }

  get attempt() {
    return this.item.attempts[this.chosen];
  }

  waits = (item) => !item.gone && !this.kind.isDone(item);

  /** `wanted` is an item to start on, whether or not it is in the list. */
  async open(wanted) {
    await this.#load();
    if (wanted && !this.items.some(({ id }) => id === wanted.id)) this.items.unshift(wanted);
    this.go(this.items.findIndex(({ id }) => id === wanted?.id));
    if (!this.showsFinished && !this.signal.aborted) {
      const sync = () => document.hidden || this.#sync().catch((error) => error instanceof Failure || reportError(error));
      const timer = setInterval(sync, SYNC_MS);
      this.signal.addEventListener("abort", () => clearInterval(timer));
      document.addEventListener("visibilitychange", sync, { signal: this.signal });
    }
    const tab = (text, query, isCurrent) =>
      el("a", { href: link(this.kind.name, this.route.name, query), "aria-current": isCurrent && "true" }, text);
    return [
      el("div.title", el("h1", this.kind.title), this.kind.finished && el("nav.choices", { "aria-label": "Which items" },
        tab("Waiting", {}, !this.showsFinished), tab("Finished", { show: "finished" }, this.showsFinished))),
      el("p.lead", (this.showsFinished && this.kind.finishedLead) || this.kind.lead),
      this.node,
    ];
  }

  #page(after) {
    const query = { route: this.kind.everyRoute ? null : this.route.name, after, limit: PAGE };
    return this.showsFinished ? this.kind.finished(query) : this.kind.waiting?.(query) ?? get(this.kind.name, query);
  }

  #add(items) {
    const known = new Set(this.items.map(({ id }) => id));
    this.items.push(...items.filter(({ id }) => !known.has(id)));
  }

  /** A page may be empty with more behind it. */
  async #load() {
    const before = this.items.length;
    do {
      const page = await this.#page(this.next);
      this.#add(page.items);
      this.next = page.next;
    } while (this.next && this.items.length === before);
  }

  /** Marks the items that the server has stopped listing, and adds new ones. It leaves a form as it is. */
  async #sync() {
    const known = this.items.filter(this.waits), listed = [], { item } = this;
    let after = null;
    do {
      const page = await this.#page(after);
      listed.push(...page.items);
      after = page.next;
    } while (after && listed.length < known.length);
    if (this.#busy || this.signal.aborted) return;
    const ids = new Set(listed.map(({ id }) => id));
    // With pages unread, an item past the last one listed may yet be waiting.
    const isCovered = (each) => !after || each.time < listed.at(-1).time;
    const gone = known.filter((each) => this.waits(each) && !ids.has(each.id) && isCovered(each));
    for (const each of gone) each.gone = true;
    if (!this.next) {
      this.#add(listed.filter(({ id }) => !this.#removed.has(id)));
      this.next = after;
    }
    if (!item) this.go(0);
    else if (gone.includes(this.item)) this.draw();
    else if (this.item) this.#keepingScroll(() => this.node.querySelector("aside").replaceWith(this.#list()));
  }

  /** Takes the current item out of the list. */
  async remove() {
    this.#removed.add(this.items.splice(this.at, 1)[0].id);
    await this.step(0);
  }

  go(at, chosen) {
    const before = this.chosen;
    this.at = Math.max(Math.min(at, this.items.length - 1), 0);
    this.chosen = chosen ?? Math.max(this.item ? this.kind.first(this.item) : 0, 0);
    const isNew = this.item !== this.#shown;
    this.draw();
    if (!isNew && this.chosen !== before) this.node.querySelector(".chosen header")?.scrollIntoView({ block: "nearest" });
  }

  async step(by) {
    if (this.at + by >= this.items.length && this.next) await this.#load();
    this.go(this.at + by);
  }

  /** To the next answer that waits, and after the last, back to those that were skipped. */
  async advance() {
    const ahead = () => this.items.findIndex((item, index) => index >= this.at && this.waits(item));
    this.draw();
    if (ahead() < 0 && this.next && !this.showsFinished) await this.#load();
    const next = ahead() < 0 ? this.items.findIndex(this.waits) : ahead();
    if (next >= 0) this.go(next);
    appeared();
  }

  /** One at a time: a key pressed while saving would land on something not yet seen. */
  async run(work) {
    if (this.#busy) return;
    this.node.ariaBusy = this.#busy = true;
    const { item } = this;
    try {
      await work(this);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      if (error.status === 404 && item) {
        item.gone = true;
        this.draw();
      }
      if (error.status !== 401) toast(error.message, true);
    } finally {
      this.node.ariaBusy = this.#busy = false;
    }
  }

  /** Runs a command, unless it would act on what is gone or has only just appeared. */
  command({ run, harmless }) {
    if (!harmless && this.item.gone) return toast(GONE, true);
    if (harmless || !isTooSoon()) this.run(run);
  }

  #pressed(event) {
    if (!this.item || !this.node.isConnected || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const commands = event.repeat ? this.moves : [...this.kind.commands, ...this.moves];
    const command = commands.find((each) => each.key === event.key);
    if (!command) return;
    event.preventDefault();
    this.command(command);
  }

  draw() {
    const { item } = this, isNew = item !== this.#shown;
    this.#shown = item;
    if (!item) return fill(this.node, this.showsFinished ? notice("Nothing is finished yet", "What you finish is listed here.") : this.kind.empty);
    if (!this.#conversations.has(item)) this.#conversations.set(item, conversation(item.request));
    const key = (command) =>
      el(`button.${command.tone ?? "quiet"}.${command.harmless ? "harmless" : ""}`,
        { type: "button", "aria-keyshortcuts": command.key, onclick: () => this.command(command) },
        el("kbd", { "aria-hidden": "true" }, command.key), command.label);
    const shown = detail(this, this.#conversations.get(item));
    const work = el("div.work",
      el("div.keys", { role: "group", "aria-label": "Keys" }, this.kind.commands.map(key), el("span"), this.moves.map(key)),
      item.gone && el("p.caution", GONE), shown);
    this.#keepingScroll(() => fill(this.node, el("div.queue", this.#list(), work)));
    shown.focus({ preventScroll: true });
    if (!isNew || !this.node.isConnected) return;
    const list = this.node.querySelector("ol"), { offsetTop, offsetHeight } = list.children[this.at];
    list.scrollTop = Math.min(Math.max(list.scrollTop, offsetTop + offsetHeight - list.clientHeight), offsetTop);
    scrollBy(0, Math.min(work.getBoundingClientRect().top, 0));
    appeared();
  }

  #keepingScroll(change) {
    const scrolled = this.node.querySelector("ol")?.scrollTop ?? 0;
    change();
    this.node.querySelector("ol").scrollTop = scrolled;
  }

  #list() {
    const counted = (n, what) => `${number(n)}${this.next ? "+" : ""} ${what}`;
    const left = this.items.filter(this.waits).length;
    const heading = this.showsFinished ? counted(this.items.length, "finished")
      : left || this.next ? counted(left, "waiting") : ["All done ", button("Check again", this.refresh, "quiet.harmless")];
    return el("aside", el("h2", heading), el("ol", this.items.map((item, index) => el("li", entry(this, item, index)))));
  }
}
