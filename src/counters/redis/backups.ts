import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Checkpoint, Checkpoints } from '../../common/checkpoints.ts';
import type { Limit } from '../../model/limit.ts';
import { expiryOf } from '../../model/period.ts';
import { ALL_AGENTS } from '../../model/pool.ts';
import type { Arrears } from './arrears.ts';
import type { Links } from './links.ts';
import { isBudget, type Request, readUsage } from './protocol.ts';

const SAVE_MS = 1000;
const BUDGETS_A_WRITE = 200;

/** A stored format, which every later release must read. The person is `null`. */
interface Saved {
  /** Redis's time when the copy was taken. */
  readonly at: number;
  readonly held: [holder: string | null, units: number][];
}

interface Budget {
  readonly key: string;
  readonly limit: Limit;
}

/**
 * Copies the calendar budgets in use from Redis to SQL. When a write finds its budget missing from Redis, which only
 * one write does, the copy is added back.
 */
export class Backups {
  readonly #checkpoints: Checkpoints;
  readonly #links: Links;
  readonly #arrears: Arrears;
  /** By checkpoint owner. One that is missing is not saved, since that would overwrite its copy. */
  readonly #written = new Map<string, Budget>();
  readonly #missing = new Map<string, Budget & { readonly begunAt: number }>();
  /** By key: the look-up under way, which gives the keys that had a copy. */
  readonly #restoring = new Map<string, Promise<Set<string>>>();
  #nextLookUp: Promise<Set<string>> | undefined;
  readonly #timer: NodeJS.Timeout;
  #saving: Promise<void> | undefined;

  constructor(checkpoints: Checkpoints, links: Links, arrears: Arrears) {
    this.#checkpoints = checkpoints;
    this.#links = links;
    this.#arrears = arrears;
    this.#timer = setInterval(() => {
      this.#saving ??= this.#save().finally(() => {
        this.#saving = undefined;
      });
    }, SAVE_MS).unref();
  }

  note({ key, claims }: Request, begun: readonly string[], at: number): void {
    for (const { limit } of claims.filter(isBudget)) {
      const budget = { key, limit };
      this.#written.set(ownerOf(budget), budget);
      if (!begun.includes(limit.key)) continue;
      this.#missing.set(ownerOf(budget), { ...budget, begunAt: at });
      this.#nextLookUp ??= nextTurn().then(() => this.#restore());
      this.#restoring.set(key, this.#nextLookUp);
    }
  }

  /** If a budget under this key is being looked up: whether it had a copy, which has then been sent to Redis. */
  restoring(key: string): Promise<boolean> | undefined {
    return this.#restoring.get(key)?.then((keys) => keys.has(key));
  }

  async forget(key: string, limits: readonly Limit[]): Promise<void> {
    await this.#saving;
    const owners = new Set(
      limits.filter(({ period }) => period.kind === 'calendar').map((limit) => ownerOf({ key, limit })),
    );
    for (const owner of owners) this.#written.delete(owner);
    await this.#checkpoints.remove([...owners]);
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all([this.#saving, ...this.#restoring.values()]);
    await this.#save();
  }

  async #restore(): Promise<Set<string>> {
    const lookUp = this.#nextLookUp;
    this.#nextLookUp = undefined;
    const budgets = new Map(this.#missing);
    const now = this.#links.now();
    const copies = await this.#checkpoints.get([...budgets.keys()], now).catch(() => undefined);
    const restored = new Set<string>();
    for (const { owner, data, expiresAt } of copies ?? []) {
      const budget = this.#missing.get(owner);
      if (budget === undefined || expiresAt !== expiryOf(budget.limit.period, now)) continue;
      const { key, limit, begunAt } = budget;
      const { at, held } = JSON.parse(data) as Saved;
      // Another process has copied what Redis has now, and adding that would count it twice.
      if (at >= begunAt) continue;
      for (const [holder, units] of held) {
        this.#arrears.owe({ key, holder: holder ?? undefined }, [{ limit, units }], now);
        restored.add(key);
      }
    }
    for (const [owner, { key }] of budgets) {
      if (copies) this.#missing.delete(owner);
      if (this.#restoring.get(key) === lookUp) this.#restoring.delete(key);
    }
    return restored;
  }

  /** What fails is tried again in the next round. */
  async #save(): Promise<void> {
    if (this.#missing.size > 0 && this.#restoring.size === 0 && !this.#nextLookUp) await this.#restore();
    const due = [...this.#written].filter(([owner]) => !this.#missing.has(owner));
    for (let i = 0; i < due.length; i += BUDGETS_A_WRITE) {
      const copies = await Promise.all(due.slice(i, i + BUDGETS_A_WRITE).map(([, budget]) => this.#copy(budget)));
      try {
        await this.#checkpoints.save(copies.flat());
      } catch {
        for (const [owner, budget] of due.slice(i)) this.#written.set(owner, budget);
        return;
      }
    }
  }

  async #copy(budget: Budget): Promise<Checkpoint[]> {
    const { key, limit } = budget;
    const owner = ownerOf(budget);
    this.#written.delete(owner);
    const answer = await this.#links.ask({
      op: 'usage',
      key,
      holder: undefined,
      claims: [{ limit, units: 0, allowance: 0 }],
    });
    if (answer === undefined) this.#written.set(owner, budget);
    const [pool] = answer ? readUsage(answer) : [];
    if (!answer || pool?.agents === undefined || this.#missing.has(owner)) return [];
    const held: Saved['held'] = [
      [null, pool.person],
      ...(pool.grants.size > 0 ? pool.grants : [[ALL_AGENTS, pool.agents] as [string, number]]),
    ];
    const data = JSON.stringify({ at: answer.at, held: held.filter(([, units]) => units > 0) } satisfies Saved);
    return [{ owner, data, expiresAt: expiryOf(limit.period, answer.at) }];
  }
}

function ownerOf({ key, limit }: Budget): string {
  return `budget ${limit.key} ${key}`;
}
