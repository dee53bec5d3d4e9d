import type { Usage } from '../quotas/usage.ts';

/** Leaves out shadow limits, which the service is only trying out and which refuse nothing. */
export function enforcedPart(usage: Usage): Usage {
  const isEnforced = (_: unknown, index: number): boolean => !usage.limits[index]?.shadow;
  const grants = usage.grants.map((grant) => ({ ...grant, limits: grant.limits.filter(isEnforced) }));
  return { ...usage, limits: usage.limits.filter(isEnforced), grants };
}
