import type { Period, SharedScope } from '../../model/limit.ts';
import type { CreditFigures } from '../../users/adjustments/credit.ts';

/** How full one limit that spans users is, across all processes. */
export interface PoolUsage extends CreditFigures {
  readonly scope: SharedScope;
  /** The operator or tenant. Undefined for the service, and for the pool of all unverified agents. */
  readonly owner: string | undefined;
  readonly name: string;
  readonly unit: string;
  readonly period: Period;
  /** Whether it only reports what it would refuse. */
  readonly shadow: boolean;
  /** Its size, with any override and credit. */
  readonly limit: number;
  /** `person` plus `agents`. A true cost can take it above `limit`. */
  readonly used: number;
  readonly person: number;
  readonly agents: number;
  /** Unix milliseconds: when a budget's period ends, or when all that a rate holds has expired. Undefined for an idle rate. */
  readonly resetsAt: number | undefined;
}

export interface PoolReports {
  /**
   * The limits of operators, tenants and the service, fullest first. Of many tenants, it reads the busiest. With `tenant`,
   * it gives only that tenant's own.
   */
  pools(query?: { readonly tenant?: string | undefined }): Promise<PoolUsage[]>;
}
