import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { setUp as decisionApi } from '../admin/in-process.ts';
import { adminConfig } from '../admin/serve.ts';
import { runSupport } from '../cli/in-process.ts';
import { site } from '../console/site.ts';
import { configFile } from '../support/files.ts';

const usersOf = (rows) => rows.map(({ target }) => target.user);

/** Gives their ids, newest first. */
async function blockMany(quotas, length) {
  const users = Array.from({ length }, (_, i) => `user-${i}`);
  for (const user of users) await quotas.block({ user });
  return users.reverse();
}

test('the library and the decision API give all of 2,000, and a reply that is cut says so', async () => {
  const { quotas, post } = await decisionApi();
  const users = await blockMany(quotas, 2000);
  expect(usersOf(await quotas.adjustments())).toEqual(users);
  expect(usersOf(await quotas.auditLog())).toEqual(users);
  expect(usersOf(await quotas.auditLog({ limit: 1500 }))).toEqual(users.slice(0, 1500));

  const sizeOf = ({ adjustments, entries = adjustments, more }) => [entries.length, more];
  expect(sizeOf(await post('adjustments', {}))).toEqual([2000, undefined]);
  expect(sizeOf(await post('adjustments', { limit: 2000 }))).toEqual([2000, undefined]);
  expect(sizeOf(await post('adjustments', { limit: 1999 }))).toEqual([1999, true]);
  const first = await post('audit-log', {});
  expect(sizeOf(first)).toEqual([100, true]);
  const rest = await post('audit-log', { before: first.entries.at(-1).number, limit: 1900 });
  expect([usersOf(rest.entries), rest.more]).toEqual([users.slice(100), undefined]);
});

test('the command line lists all, or says that there are more', async () => {
  const file = configFile((await adminConfig()).text);
  const settings = await sqlSettings({ url: join(dirname(file), 'grantquota.db') });
  const quotas = createQuotas({ policy: { user: [{ limit: 10, per: '1h' }] }, settings });
  await blockMany(quotas, 101).finally(() => quotas.close());
  const printed = async (...args) => (await runSupport(['adjustments', ...args, '-c', file])).stdout;
  expect((await printed()).match(/user-\d+/g)).toHaveLength(101);
  expect(await printed('--limit', '100')).toContain('There are more.');
  expect(await printed('--limit', '101')).not.toContain('more');
});

test('the console’s pages lead through all that is in force', async () => {
  const { quotas, html } = site();
  const users = await blockMany(quotas, 1001);
  const seen = new Set();
  for (let query = 'view=in-force'; query; ) {
    const page = await html(query);
    for (const user of page.match(/user-\d+/g)) seen.add(user);
    query = /href="\?([^"]*)">Next page/.exec(page)?.[1].replaceAll('&amp;', '&');
  }
  expect([...seen]).toEqual(users);
});

test('the console’s overview links to the loops and pools that it leaves out', async () => {
  const { quotas, html, read, loop } = site();
  await loop(...Array.from({ length: 9 }, (_, i) => ({ user: `user-${i}`, agent: 'bot' })));
  const limits = [{ limit: 5, unit: 'tokens', resets: 'daily' }];
  for (let i = 0; i < 501; i++) await quotas.override({ tenant: `tenant-${i}` }, { limits });
  expect(await html()).toMatch(/href="\?view=loops">1 more loop.*href="\?view=pools">491 emptier pools/s);
  expect(new Set((await read({ view: 'loops' })).match(/user-\d/g)).size).toBe(9);
  expect(await read({ view: 'pools', page: 3 })).toContain('tenant-500');
});
