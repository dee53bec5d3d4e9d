import type { Call } from '../record.ts';
import { buildEarlierRelease, CHECKOUT } from './earlier-release.ts';
import { Member, type Version } from './member.ts';
import type { Job, Orders } from './worker.ts';

/** What became of a detached hold that was settled twice. */
export interface Settlement {
  readonly from: Version;
  readonly to: Version;
  /** Whether the hold was open each time. */
  readonly wasOpen: readonly [first: boolean, again: boolean];
}

/** Processes of both versions that come and go. A detached hold is settled by the other version, while there is one. */
export class MixedFleet {
  readonly calls: Call[] = [];
  readonly settlements: Promise<Settlement>[] = [];
  readonly #orders: Omit<Orders, 'folder' | 'worker'>;
  readonly #folders = { old: buildEarlierRelease(), new: CHECKOUT };
  readonly #all: Member[] = [];
  #serving: Member[] = [];

  constructor(orders: Omit<Orders, 'folder' | 'worker'>) {
    this.#orders = orders;
  }

  /** Starts a process that makes no calls of its own. */
  async open(version: Version): Promise<Member> {
    const orders = { ...this.#orders, folder: this.#folders[version], worker: this.#all.length };
    const member: Member = new Member(version, orders, (job) => {
      const settlement = this.#settle(member, job);
      // A failure comes out when the settlements are awaited.
      settlement.catch(() => {});
      this.settlements.push(settlement);
    });
    this.#all.push(member);
    await member.ready;
    return member;
  }

  async add(version: Version): Promise<Member> {
    const member = await this.open(version);
    this.#serving.push(member);
    await member.ask('startCalling');
    return member;
  }

  /** Shuts a process down in good order. */
  async retire(member: Member): Promise<void> {
    this.calls.push(...(await member.ask('stopCalling')));
    this.#serving = this.#serving.filter((other) => other !== member);
    await Promise.all(this.settlements);
    await member.ask('close');
    member.kill();
  }

  kill(): void {
    for (const member of this.#all) member.kill();
  }

  async #settle(owner: Member, { id, tokens }: Job): Promise<Settlement> {
    const others = this.#serving.filter(({ version }) => version !== owner.version);
    const candidates = others.length > 0 ? others : this.#serving;
    const settler = candidates[this.settlements.length % candidates.length] as Member;
    const first = await settler.ask('settle', id, { tokens });
    // A retry with another cost, which must change nothing.
    const again = await owner.ask('settle', id, { tokens: tokens + 1 });
    return { from: owner.version, to: settler.version, wasOpen: [first, again] };
  }
}
