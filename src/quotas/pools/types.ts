import type { Period, SharedScope } from '../../model/limit.ts';
import type { CreditFigures } from '../../users/adjustments/credit.ts';

/** How full one limit that spans users is, across all processes. */
export interface PoolUsage extends CreditFigures {
  /** Whose limit it is. */
  readonly scope: SharedScope;
  /** The operator or tenant. Undefined for the service, and for the pool of all unverified agents. */
  readonly owner: string | undefined;
  /** The limit's name, such as `1m` or `tokens_monthly`. */
  readonly name: string;
  /** What the limit counts: `requests`, `microusd` for money, or a unit of your own. */
  readonly unit: string;
  /** The limit's window or calendar period. */
  readonly period: Period;
  /** Whether it only reports what it would refuse. */
  readonly shadow: boolean;
  /** Its size, with any override and credit. */
  readonly limit: number;
  /**
   * `person` plus `agents`. It includes units that processes have leased, which they spend or return within a second. A
   * true cost can take it above `limit`.
   */
  readonly used: number;
  /** What people have used. */
  readonly person: number;
  /** What agents, machines and unknown callers have used. */
  readonly agents: number;
  /** Unix milliseconds: when a budget's period ends, or when all that a rate holds has expired. Undefined for an idle rate. */
  readonly resetsAt: number | undefined;
}

export interface PoolReports {
  /**
   * The limits of operators, tenants and the service, fullest first. Of many tenants, it reads the 100 busiest under
   * each limit, and all with limits of their own. With `tenant`, it gives only that tenant's limits. It rejects while
   * the counter store is away.
   */
  pools(query?: { readonly tenant?: string | undefined }): Promise<PoolUsage[]>;
}
