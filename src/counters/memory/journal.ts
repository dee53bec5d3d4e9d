import { setImmediate as yieldToCalls } from 'node:timers/promises';
import type { Checkpoint, Checkpoints } from '../../common/checkpoints.ts';
import { Mutex } from '../../common/mutex.ts';

/** Of entries with the same key, the latest is the one that counts. */
export type Entry = readonly [key: string, ...values: unknown[]];

export interface Expiring {
  readonly entry: Entry;
  readonly expiresAt: number;
}

const PAGE_CHARACTERS = 64_000;
/** How long making a page may hold up calls. It is a time and not a count, since garbage collection slows the work unevenly. */
const SLICE_MS = 3;
const PAGES_A_QUERY = 10;
/** What a page costs to keep and to read, in entries. */
const PAGE_WEIGHT = 20;

/**
 * Entries appended to checkpoints a page at a time, since a row for each would cost several times what a call does.
 *
 * This is a stored format, which every later release must read. Checkpoint `<name> <n>` is a JSON list of entries, and
 * `<name>` is the number of the next page. Pages expire and are dropped oldest first, so those that are left have no
 * gaps, and no entry outlasts one that replaces it.
 */
export class Journal {
  readonly #checkpoints: Checkpoints;
  readonly #name: string;
  readonly #now: () => number;
  #first = 0;
  #next = 0;
  #expiresAt = 0;
  #weight = 0;
  /** Erasing and dropping never overlap, or an erasure could write back a page that has just been dropped. */
  readonly #tidying = new Mutex();

  constructor(checkpoints: Checkpoints, name: string, now: () => number) {
    this.#checkpoints = checkpoints;
    this.#name = name;
    this.#now = now;
  }

  /** About how many entries a start would have to read. */
  get weight(): number {
    return this.#weight;
  }

  /** Gives `take` each key's latest entry, and gets ready to append. Only the journal's one writer may call this. */
  async resume(take: (entry: Entry) => void): Promise<void> {
    const seen = new Set<string>();
    this.#next = await this.#end();
    this.#first = this.#next;
    for await (const page of this.#between(0, this.#next)) {
      const entries = entriesOf(page);
      for (const entry of entries.reverse()) {
        if (!seen.has(entry[0])) take(entry);
        seen.add(entry[0]);
      }
      this.#first--;
      this.#weight += PAGE_WEIGHT + entries.length;
      this.#expiresAt = Math.max(this.#expiresAt, page.expiresAt);
    }
  }

  /** The latest entry of each key that has one. Another process may be writing meanwhile. */
  async find(keys: readonly string[]): Promise<Entry[]> {
    const missing = new Map(keys.map((key) => [key, JSON.stringify(key)]));
    const found: Entry[] = [];
    for await (const page of this.#pagesWith(({ data }) => [...missing.values()].some((text) => data.includes(text)))) {
      for (const entry of entriesOf(page).toReversed()) if (missing.delete(entry[0])) found.push(entry);
      if (missing.size === 0) break;
    }
    return found;
  }

  /** Reads `entries` a page at a time, as the pages are stored. Only one call may be under way. */
  async append(entries: Iterable<Expiring>): Promise<void> {
    let texts: string[] = [];
    let characters = 0;
    let sliceStart = performance.now();
    for (const { entry, expiresAt } of entries) {
      const text = JSON.stringify(entry);
      texts.push(text);
      characters += text.length;
      this.#expiresAt = Math.max(this.#expiresAt, expiresAt);
      if (characters >= PAGE_CHARACTERS) {
        await this.#write(texts);
        [texts, characters] = [[], 0];
      } else if (performance.now() - sliceStart >= SLICE_MS) await yieldToCalls();
      else continue;
      sliceStart = performance.now();
    }
    if (texts.length > 0) await this.#write(texts);
  }

  /** See `Checkpoints.saveAtExit`. It may replace the page of an `append` under way, so give that one's entries too. */
  appendAtExit(entries: readonly Expiring[]): void {
    if (entries.length === 0) return;
    for (const { expiresAt } of entries) this.#expiresAt = Math.max(this.#expiresAt, expiresAt);
    this.#checkpoints.saveAtExit?.(this.#nextPage(entries.map(({ entry }) => JSON.stringify(entry))));
  }

  /** Returns a function that drops the pages that exist now. Call it once every entry that matters has been appended again. */
  beginRewrite(): () => void {
    const [end, weight] = [this.#next, this.#weight];
    return () => {
      this.#weight -= weight;
      // What is not dropped this time is dropped the next.
      this.#tidying.run(() => this.#dropUpTo(end)).catch(() => {});
    };
  }

  /** Removes the entries that match, oldest first, so that a failure uncovers none. It reads the whole journal. */
  erase(matches: (entry: Entry) => boolean): Promise<void> {
    return this.#tidying.run(async () => {
      const owners: string[] = [];
      for await (const { owner } of this.#pagesWith((page) => entriesOf(page).some(matches))) owners.push(owner);
      for (const owner of owners.sort(new Intl.Collator('en', { numeric: true }).compare)) {
        for (const page of await this.#checkpoints.get([owner], this.#now())) {
          const others = entriesOf(page).filter((entry) => !matches(entry));
          await this.#checkpoints.save([{ ...page, data: JSON.stringify(others) }]);
        }
      }
    });
  }

  /** Gives a function that says whether the pages that exist now are free of entries that match. */
  async watchErasure(matches: (entry: Entry) => boolean): Promise<() => Promise<boolean>> {
    const end = await this.#end();
    return async () => {
      for await (const page of this.#between(0, end)) if (entriesOf(page).some(matches)) return false;
      return true;
    };
  }

  close(): Promise<void> {
    return this.#tidying.idle();
  }

  #nextPage(texts: readonly string[]): Checkpoint[] {
    const expiresAt = this.#expiresAt;
    return [
      { owner: `${this.#name} ${this.#next}`, data: `[${texts.join()}]`, expiresAt },
      { owner: this.#name, data: String(this.#next + 1), expiresAt },
    ];
  }

  async #write(texts: readonly string[]): Promise<void> {
    await this.#checkpoints.save(this.#nextPage(texts));
    this.#next++;
    this.#weight += PAGE_WEIGHT + texts.length;
  }

  async #dropUpTo(end: number): Promise<void> {
    while (this.#first < end) {
      const next = Math.min(end, this.#first + PAGES_A_QUERY);
      await this.#checkpoints.remove(this.#owners(this.#first, next));
      this.#first = next;
    }
  }

  /** The pages that pass the test. If pages are dropped meanwhile, what mattered in them is in later ones. */
  async *#pagesWith(test: (page: Checkpoint) => boolean): AsyncGenerator<Checkpoint> {
    const end = await this.#end();
    for await (const page of this.#between(0, end)) if (test(page)) yield page;
    for await (const page of this.#between(end, await this.#end())) if (test(page)) yield page;
  }

  /** Newest first, down to `start` or to the first that is gone. */
  async *#between(start: number, end: number): AsyncGenerator<Checkpoint> {
    for (let last = end; last > start; last -= PAGES_A_QUERY) {
      const owners = this.#owners(Math.max(start, last - PAGES_A_QUERY), last).reverse();
      const found = await this.#checkpoints.get(owners, this.#now());
      for (const owner of owners) {
        const page = found.find((checkpoint) => checkpoint.owner === owner);
        if (page === undefined) return;
        yield page;
      }
    }
  }

  async #end(): Promise<number> {
    const [head] = await this.#checkpoints.get([this.#name], this.#now());
    return Number(head?.data ?? 0);
  }

  #owners(start: number, end: number): string[] {
    return Array.from({ length: end - start }, (_, i) => `${this.#name} ${start + i}`);
  }
}

function entriesOf({ data }: Checkpoint): Entry[] {
  return JSON.parse(data);
}
