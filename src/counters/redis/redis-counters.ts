import { setTimeout as sleep } from 'node:timers/promises';
import { QuotaError } from '../../common/errors.ts';
import type { Limit } from '../../model/limit.ts';
import {
  type Charge,
  type Correction,
  type Counters,
  type Host,
  isEnforced,
  type PoolUse,
  type Receipt,
  type Verdict,
} from '../counters.ts';
import { digestOf, MAX_NONCES } from '../memory/nonces.ts';
import { Arrears } from './arrears.ts';
import { Backups } from './backups.ts';
import { Charger } from './charger.ts';
import { Fallback } from './fallback.ts';
import { Leases } from './leases.ts';
import { Links } from './links.ts';
import type { RedisSettings } from './options.ts';
import { keyOf, type Request, readUsage, userKeyOf } from './protocol.ts';
import { type Refusal, Refusals, replay } from './refusals.ts';
import { Settler } from './settler.ts';

/** A signer's nonces are spread over so many keys, lest one be touched by every signed call. */
const NONCE_KEYS = 64;
/** How long `close` waits for Redis to come back, if it is owed something. */
const LAST_CHANCE_MS = 2000;

/** Counters in Redis. This puts the parts together, and answers a runaway from memory; `Charger` and `Settler` do the rest. */
export class RedisCounters implements Counters {
  readonly shared = true;
  readonly #prefix: string;
  readonly #links: Links;
  readonly #refusals: Refusals;
  readonly #fallback: Fallback;
  readonly #arrears: Arrears;
  readonly #leases: Leases;
  readonly #charger: Charger;
  readonly #settler: Settler;
  #backups: Backups | undefined;
  #host: Host | undefined;

  constructor({ onOutage, ...settings }: RedisSettings) {
    const { prefix, timeoutMs } = settings;
    const links = new Links({
      ...settings,
      onBudget: (request, begun, at) => this.#backups?.note(request, begun, at),
      onHealth: (server, error) => {
        if (error === undefined) this.#arrears.payAll();
        // A listener's mistake must not stop the link that is telling.
        queueMicrotask(() => this.#host?.onHealth(server, error));
      },
    });
    const refusals = new Refusals(links.clock);
    const fallback = new Fallback(() => links.now());
    const arrears = new Arrears(links);
    const restoring = (key: string): Promise<boolean> | undefined => this.#backups?.restoring(key);
    this.#leases = new Leases(prefix, { links, fallback, arrears });
    const parts = { prefix, links, leases: this.#leases, refusals, fallback, arrears };
    this.#settler = new Settler(parts);
    this.#charger = new Charger({ ...parts, settler: this.#settler, restoring, timeoutMs, onOutage });
    this.#prefix = prefix;
    this.#links = links;
    this.#refusals = refusals;
    this.#fallback = fallback;
    this.#arrears = arrears;
  }

  attach(host: Host): void {
    this.#host = host;
    this.#backups ??= host.checkpoints && new Backups(host.checkpoints, this.#links, this.#arrears);
  }

  async ready(): Promise<void> {
    await this.#links.started;
    if (this.#links.fault) throw this.#links.fault;
  }

  charge(charge: Charge): Verdict | Promise<Verdict> {
    const refusal = this.#refusals.find(charge);
    if (refusal === undefined) return this.#charger.charge(charge);
    const now = this.#links.clock();
    if (now < refusal.validUntil) return replay(refusal, now);
    return now < refusal.likelyUntil ? this.#recheck(refusal) : this.#charger.charge(charge);
  }

  amend(charge: Charge, receipt: Receipt, corrections: readonly Correction[]): Promise<Receipt> {
    return this.#settler.amend(charge, receipt, corrections);
  }

  async usage(user: string, limits: readonly Limit[]): Promise<PoolUse[]> {
    const claims = limits.map((limit) => ({ limit, units: 0, allowance: 0 }));
    const answer = await this.#links.ask({
      op: 'usage',
      key: userKeyOf(this.#prefix, user),
      holder: undefined,
      claims,
    });
    if (answer) return readUsage(answer).map(({ person, grants }) => ({ person, grants }));
    await this.ready();
    this.#fallback.recall('user', user);
    return this.#fallback.counters.usage(user, limits);
  }

  async forget(user: string, limits: readonly Limit[]): Promise<void> {
    const key = userKeyOf(this.#prefix, user);
    const answer = await this.#links.ask({ op: 'forget', key, holder: undefined, claims: [] });
    if (answer === undefined)
      throw new QuotaError('counters-unavailable', 'use could not be erased: Redis does not answer');
    this.#refusals.forget(user);
    this.#fallback.forget(user);
    await this.#backups?.forget(key, limits);
  }

  /** A nonce that Redis takes is noted here too, so that this process still knows it if Redis goes away. */
  async claimNonce(signer: string, nonce: string, lifeMs: number): Promise<boolean> {
    if (!(await this.#fallback.counters.claimNonce(signer, nonce, lifeMs))) return false;
    const digest = digestOf(nonce);
    const owner = `nonces:${digest.readUInt8() % NONCE_KEYS}:${signer}`;
    const reply = await this.#run('nonce', owner, [
      digest.toString('base64url'),
      Math.ceil(lifeMs),
      MAX_NONCES / NONCE_KEYS,
    ]);
    return reply !== 0;
  }

  async exchange(topic: string, note: string, lifeMs: number): Promise<string[] | undefined> {
    const notes = await this.#run('exchange', `notes:${topic}`, [this.#links.id, note, lifeMs]);
    return (notes as Buffer[] | undefined)?.map(String);
  }

  async close(): Promise<void> {
    const deadline = performance.now() + LAST_CHANCE_MS;
    await this.#drain(deadline);
    await this.#backups?.close();
    await this.#drain(deadline);
    this.#links.close();
    this.#leases.clear();
    this.#refusals.clear();
    await this.#fallback.close();
  }

  /** A call that is likely to be refused again takes no leased units, and all its retries share one trip. */
  async #recheck(refusal: Refusal): Promise<Verdict> {
    refusal.recheck ??= this.#charger.peek(refusal.charge);
    const verdict = await refusal.recheck;
    return verdict?.violations.some(isEnforced) ? verdict : this.#charger.charge(refusal.charge);
  }

  async #run(op: Request['op'], owner: string, args: (string | number)[]): Promise<unknown> {
    const answer = await this.#links.ask({
      op,
      key: keyOf(this.#prefix, owner),
      holder: undefined,
      args,
      claims: [],
    });
    return answer?.reply;
  }

  async #drain(deadline: number): Promise<void> {
    do {
      this.#leases.end();
      await sleep(1);
    } while (!this.#links.idle || (!this.#arrears.isClear && performance.now() < deadline));
  }
}
