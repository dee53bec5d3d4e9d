import type { WrittenLimits } from '../policy/adjustment.ts';
import type { Amounts } from '../policy/cost.ts';
import type { Money } from '../policy/money.ts';
import type { BlockTarget, Subject, Target } from '../policy/target.ts';
import { change, operation, withIdempotencyKey } from './operation.ts';
import * as replies from './replies/index.ts';
import * as requests from './requests.ts';

/** Staff's exceptions to the policy. The quotas check what the casts assume, such as that the ids name one target. */
export const ADJUSTMENT_OPERATIONS = {
  override: change(
    'Give a user, tenant or operator another plan or other limits',
    requests.overrideRequest,
    ({ plan, limits, renewsOn, until, by, ...target }, quotas) =>
      quotas.override(target as Target, { plan, limits: limits as WrittenLimits | undefined, renewsOn, until }, { by }),
  ),
  'clear-override': change('End an override', requests.clearOverrideRequest, ({ by, ...target }, quotas) =>
    quotas.clearOverride(target as Target, { by }),
  ),
  'top-up': withIdempotencyKey(
    operation(
      'Give a user, tenant or operator credit, which pays for use beyond its budgets',
      requests.topUpRequest,
      replies.topUpReply,
      ({ amounts, id, until, by, ...target }, { quotas, idempotency }) =>
        quotas.topUp(target as Target, amounts as Amounts | Money, { id: id ?? idempotency?.key, until, by }),
    ),
  ),
  'cancel-top-up': operation(
    'Take back what is unspent of a top-up',
    requests.cancelTopUpRequest,
    replies.cancelTopUpReply,
    ({ id, by }, { quotas }) => quotas.cancelTopUp(id, { by }),
  ),
  block: change(
    'Refuse every call of a client id, operator, user or tenant',
    requests.blockRequest,
    ({ by, ...target }, quotas) => quotas.block(target as BlockTarget, { by }),
  ),
  unblock: change('End a block', requests.blockRequest, ({ by, ...target }, quotas) =>
    quotas.unblock(target as BlockTarget, { by }),
  ),
  adjustments: operation(
    'List the overrides, top-ups and blocks that are in force, newest first',
    requests.adjustmentsRequest,
    replies.adjustmentsReply,
    async ({ limit, ...ids }, { quotas }) => {
      const found = await quotas.adjustments({ ...filterOf(ids), limit: limit && limit + 1 });
      return { adjustments: found.slice(0, limit), ...moreIfCut(found, limit) };
    },
  ),
  'audit-log': operation(
    'List who changed what, newest first',
    requests.auditLogRequest,
    replies.auditLogReply,
    async ({ limit = requests.AUDIT_PAGE, before, ...ids }, { quotas }) => {
      const found = await quotas.auditLog({ ...filterOf(ids), limit: limit + 1, before });
      return { entries: found.slice(0, limit), ...moreIfCut(found, limit) };
    },
  ),
};

/** `found` was read with a limit one higher, so an extra row shows that there are more. */
function moreIfCut(found: readonly unknown[], limit = Infinity): { readonly more?: true } {
  return found.length > limit ? { more: true } : {};
}

/** A tenant alone finds its users' entries as well as its own. */
function filterOf(ids: Subject): { readonly target: BlockTarget } | { readonly tenant: string | undefined } {
  return (ids.user ?? ids.agent ?? ids.operator) === undefined
    ? { tenant: ids.tenant }
    : { target: ids as BlockTarget };
}
