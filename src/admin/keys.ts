import { operation } from './operation.ts';
import * as replies from './replies/index.ts';
import * as requests from './requests.ts';

export const KEY_OPERATIONS = {
  'create-key': operation(
    "Make a key for a user's agent. Each request makes another.",
    requests.createKeyRequest,
    replies.newKeyReply,
    ({ share, until, by, ...grant }, { quotas }) => quotas.createKey(grant, { share, until, by }),
  ),
  keys: operation(
    "List a user's keys, newest first",
    requests.userRequest,
    replies.keysReply,
    async (user, { quotas }) => ({
      keys: await quotas.keys(user),
    }),
  ),
  'delete-key': operation(
    'End a key and its streams',
    requests.deleteKeyRequest,
    replies.deleteKeyReply,
    async ({ id, by }, { quotas }) => ({ deleted: await quotas.deleteKey(id, { by }) }),
  ),
  'caller-of-key': operation(
    'Find whom a key stands for',
    requests.callerOfKeyRequest,
    replies.callerOfKeyReply,
    async ({ secret }, { quotas }) => {
      const { keyId: id, user, tenant, agent } = (await quotas.callerOfKey(secret)) ?? {};
      return user && agent ? { id, caller: { user, tenant, agent, operator: null } } : {};
    },
  ),
};
