import { generateKeyPairSync } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { signatureHeaders } from 'web-bot-auth';
import { signerFromJWK } from 'web-bot-auth/crypto';
import { redisCounters } from '../../src/counters/redis/index.ts';
import { createIdentifier } from '../../src/identity/index.ts';
import { isSigned } from '../../src/identity/signatures/headers.ts';
import { signaturesSchema } from '../../src/identity/signatures/schema.ts';
import { createSignatureVerifier } from '../../src/identity/signatures/verifier.ts';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { agentSigner, DIRECTORY_PATH, DIRECTORY_TYPE, directoryOf, requestWith } from '../support/signer.ts';

const SITE = 'https://example.com';
const NOTES = `${SITE}/notes`;
const ACME = 'https://acme.example';
const BETA = 'https://beta.example/keys.json';
const START_MS = 1_735_689_700_000;
const MINUTE = 60_000;
const VERIFIED = { kind: 'verified', operator: 'acme' };

const acme = agentSigner(ACME);
const beta = agentSigner(BETA);
const policyOf = (operators) => ({ user: [{ limit: 100, per: '1m' }], operators });
const invalid = (words) => ({ kind: 'invalid', detail: expect.stringContaining(words) });
const unverified = (words) => ({ kind: 'unverified', detail: expect.stringContaining(words) });

function setUp({ agents = [ACME], counters = undefined, ...options } = {}) {
  const world = { nowMs: START_MS, fetched: [], errors: [], answer: (_init) => directoryOf([acme.jwk]) };
  const now = () => world.nowMs;
  const policy = policyOf({ acme: { signatureAgents: agents }, beta: { signatureAgents: [BETA] } });
  const quotas = createQuotas({ policy, counters, now });
  onTestFinished(() => quotas.close());
  const fetch = async (url, init) => {
    world.fetched.push(url);
    return url === BETA ? Response.json({ keys: [beta.jwk] }) : world.answer(init);
  };
  const onError = (error) => world.errors.push(error.message);
  const verify = createSignatureVerifier({ quotas, fetch, now, onError, rules: signaturesSchema.parse(options) });
  const sign = (how = {}, signer = acme, url = NOTES) => signer.sign(url, { createdMs: world.nowMs, ...how });
  const check = (headers, target?, method?) => verify(requestWith(headers, target, method), SITE);
  const call = async (how?, signer?) => check(await sign(how, signer));
  return Object.assign(world, { quotas, verify, sign, check, call });
}

describe('the draft’s vectors', () => {
  const folder = new URL('../../../shared/vectors/', import.meta.url);
  const read = (name) => JSON.parse(readFileSync(new URL(name, folder), 'utf8'));

  test.for([
    [{ allowTestKeys: true, maxLifetime: '101y' }, [VERIFIED, VERIFIED]],
    [{ allowTestKeys: true }, [invalid('longer than 1d'), VERIFIED]],
    [{ maxLifetime: '101y' }, [invalid('test key'), invalid('test key')]],
    [{}, [invalid('longer than 1d'), invalid('test key')]],
  ])('verify only as far as %j relaxes the defaults', async ([options, expected], { skip }) => {
    skip(!existsSync(folder), 'the published vectors are not beside this checkout');
    const world = setUp({ agents: ['https://signature-agent.test'], ...options });
    world.answer = () => directoryOf([read('ed25519-public-key.json')]);
    const verdicts = read('web-bot-auth.json').map(({ signature, signature_input, signature_agent }) =>
      world.check({ signature, 'signature-input': signature_input, 'signature-agent': signature_agent }),
    );
    expect(await Promise.all(verdicts)).toEqual(expected);
  });
});

test.for([`"${ACME}"`, `sig1="${ACME}";type=directory`, `agent="${ACME}"`])(
  'Cloudflare’s signer is verified with Signature-Agent: %s',
  async (agent) => {
    const world = setUp();
    const { privateKey, publicKey } = generateKeyPairSync('ed25519');
    world.answer = () => directoryOf([publicKey.export({ format: 'jwk' })]);
    const signed = await signatureHeaders(
      new Request(NOTES, { headers: { 'signature-agent': agent } }),
      await signerFromJWK(privateKey.export({ format: 'jwk' })),
      { created: new Date(START_MS), expires: new Date(START_MS + MINUTE) },
    );
    const headers = Object.fromEntries(new Headers({ ...signed, 'signature-agent': agent }));
    expect(await world.check(headers)).toEqual(VERIFIED);
  },
);

describe('signatures', () => {
  test.for([
    ['ChatGPT’s shape', {}],
    ['ChatGPT’s shape with no path', { components: ['@authority', '@method', 'signature-agent'] }],
    ['Google-Agent’s shape', { form: 'dictionary' }],
    ['a member with type=directory', { form: 'dictionary', suffix: ';type=directory' }],
    ['a member with a quoted type, and another parameter', { form: 'dictionary', suffix: ';type="jwks_uri";v=2' }],
    ['a string with type=directory', { suffix: ';type=directory' }],
    ['a member whose key is not the label', { form: 'dictionary', label: 'sig1', key: 'agent' }],
    [
      'a dictionary that is covered whole',
      { form: 'dictionary', key: 'a', components: ['@authority', 'signature-agent'] },
    ],
    [
      'the covered member, beside an uncovered one that has the label',
      { form: 'dictionary', key: 'a', headers: { 'signature-agent': `g="${BETA}"` } },
    ],
    ['one with no alg or nonce', { parameters: { alg: undefined, nonce: undefined } }],
    ['one over a further header', { headers: { a: 'b' }, components: ['@authority', 'a', 'signature-agent'] }],
    ['one from a clock 30 s ahead', { createdMs: START_MS + 30_000 }],
    ['one that expired 30 s ago', { createdMs: START_MS - 90_000, lifeMs: MINUTE }],
  ])('%s verifies, with keys from the well-known directory', async ([, how]) => {
    const world = setUp();
    expect(await world.call(how)).toEqual(VERIFIED);
    expect(world.fetched).toEqual([ACME + DIRECTORY_PATH]);
  });

  test('RSA-PSS verifies, but not with a short key', async () => {
    const world = setUp();
    const [long, short] = [2048, 1536].map((bits) => agentSigner(ACME, 'rsa-pss-sha512', bits));
    world.answer = () => directoryOf([long.jwk, short.jwk]);
    expect([await world.call({}, long), await world.call({}, short)]).toEqual([VERIFIED, unverified('no such key')]);
  });

  test('a covered target must be the same to the letter', async () => {
    const { sign, check } = setUp();
    const headers = await sign({ components: ['@target-uri', 'signature-agent'] }, acme, `${NOTES}?q=a%20b`);
    expect(await check(headers, '/notes?q=a+b')).toEqual(invalid('does not match'));
    expect(await check(headers, '/notes?q=a%20b')).toEqual(VERIFIED);
  });

  test.for([
    ['has expired', { createdMs: START_MS - 91_000, lifeMs: MINUTE }],
    ['in the future', { createdMs: START_MS + 31_000 }],
    ['longer than 1d', { lifeMs: 86_401_000 }],
    ['expires before', { lifeMs: -1000 }],
    ['has the tag', { parameters: { tag: 'other' } }],
    ['keyid, created and expires', { parameters: { expires: undefined } }],
    ['keyid, created and expires', { parameters: { keyid: undefined } }],
    ['@authority or @target-uri', { components: ['@path', 'signature-agent'] }],
    ['its own Signature-Agent', { components: ['@authority'] }],
    ['directory or jwks_uri', { form: 'dictionary', suffix: ';type=cimd' }],
    [
      'its own Signature-Agent',
      {
        form: 'dictionary',
        key: 'a',
        headers: { 'signature-agent': `b="${BETA}"` },
        components: ['@authority', 'signature-agent'],
      },
    ],
  ])('one that breaks a rule is told "%s", and causes no fetch', async ([words, how]) => {
    const world = setUp();
    expect([await world.call(how), world.fetched]).toEqual([invalid(words), []]);
  });

  test('a tampered request is invalid, and does not spend the true one’s nonce', async () => {
    const { sign, check } = setUp({ agents: [ACME, 'https://also.example'] });
    const headers = await sign();
    const later = headers['signature-input'].replace(/expires=(\d+)/, (_, time) => `expires=${Number(time) + 1}`);
    for (const verdict of [
      check(headers, '/admin'),
      check(headers, '/notes', 'DELETE'),
      check({ ...headers, 'signature-input': later }),
      check({ ...headers, 'signature-agent': '"https://also.example"' }),
      check({ ...headers, signature: (await sign()).signature }),
    ]) {
      expect(await verdict).toEqual(invalid('does not match'));
    }
    expect(await check(headers)).toEqual(VERIFIED);
  });

  test('one made for another host is invalid, whatever Host and the target say', async () => {
    const { sign, check } = setUp();
    const headers = { ...(await sign({}, acme, 'https://other.example/notes')), host: 'other.example' };
    expect(await check(headers)).toEqual(invalid('does not match'));
    expect(await check(headers, '@other.example/notes')).toEqual(invalid('must be a path'));
  });

  test('the wrong key or algorithm does not verify', async () => {
    const { call } = setUp();
    const stranger = agentSigner(ACME);
    expect(await call({ parameters: { keyid: acme.jwk.kid } }, stranger)).toEqual(invalid('does not match'));
    expect(await call({}, stranger)).toEqual(unverified('no such key'));
    expect(await call({ parameters: { alg: 'hmac-sha256' } })).toEqual(invalid('does not match'));
  });

  test('a key that one operator publishes cannot speak for another', async () => {
    const world = setUp();
    const pretender = agentSigner(BETA);
    world.answer = () => directoryOf([acme.jwk, pretender.jwk]);
    expect([await world.call(), await world.call({}, pretender)]).toEqual([VERIFIED, unverified('no such key')]);
    expect(await world.call({}, beta)).toEqual({ kind: 'verified', operator: 'beta' });
  });

  test('a nonce is good once, to the last moment at which its signature would pass', async () => {
    const world = setUp();
    const headers = await world.sign();
    expect(await world.check(headers)).toEqual(VERIFIED);
    world.nowMs += 60 * MINUTE + 30_000;
    expect(await world.check(headers)).toEqual(invalid('nonce'));
    expect(await setUp({ requireNonce: true }).call({ parameters: { nonce: undefined } })).toEqual(invalid('a nonce'));
  });

  test.skipIf(!hasRedis)('of copies sent at once to two sets of quotas on one Redis, one verifies', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const worlds = [0, 1].map(() => setUp({ counters: redisCounters({ url: redis.url, timeoutMs: 5000 }) }));
    await Promise.all(worlds.map(({ quotas }) => quotas.ready()));
    const headers = await worlds[0].sign();
    const verdicts = await Promise.all([...worlds, ...worlds].map(({ check }) => check(headers)));
    expect(verdicts.map(({ kind }) => kind).sort()).toEqual(['invalid', 'invalid', 'invalid', 'verified']);
  });

  test('of several signatures the first good one counts, and all are spent', async () => {
    const { sign, check } = setUp();
    const add = (headers, label, signer) => sign({ form: 'dictionary', label, headers }, signer);
    const three = await add(await add(await add({}, 'a', agentSigner('https://x.example')), 'b', acme), 'c', beta);
    expect([await check(three), await check(three)]).toEqual([VERIFIED, invalid('nonce')]);
    expect(await check(await add(await add(three, 'd', acme), 'e', acme))).toEqual(invalid('More than 4'));
  });

  test('an unrelated signature is none, but a broken claim to be an agent is invalid', async () => {
    const { sign, check } = setUp();
    const unrelated = { signature: 's=:AAAA:', 'signature-input': 's=("@path");keyid="web-bot-auth";tag="pay"' };
    for (const headers of [{}, unrelated]) {
      expect([isSigned(requestWith(headers)), await check(headers)]).toEqual([false, { kind: 'none' }]);
    }
    const good = await sign({ form: 'dictionary' });
    const agents = [undefined, '', ACME, '"http://acme.example"', `h="${ACME}"`, `g="${ACME}";type=cimd`, 'g=("a")'];
    for (const headers of [
      ...agents.map((agent) => ({ ...good, 'signature-agent': agent })),
      { ...good, signature: undefined },
      { ...good, 'signature-input': `${good['signature-input']}, pad="${'x'.repeat(8192)}"` },
      { 'signature-input': '((( ;tag="web-bot-auth' },
    ]) {
      expect([isSigned(requestWith(headers)), (await check(headers)).kind]).toEqual([true, 'invalid']);
    }
  });

  test('no damage to the headers makes it throw, or gives a detail unfit for a header', async () => {
    const { sign, check } = setUp();
    const good = await sign({ form: 'dictionary' });
    const damage = [fc.constantFrom(...Object.keys(good)), fc.nat(250), fc.string({ maxLength: 3 })] as const;
    const property = fc.asyncProperty(...damage, async (name, at, text) => {
      const verdict = await check({ ...good, [name]: good[name].slice(0, at) + text + good[name].slice(at + 1) });
      if (verdict.kind !== 'verified') expect(verdict.detail).toMatch(/^[\w ,.'@-]+$/);
    });
    await fc.assert(property, { seed: 4, numRuns: 300 });
  });

  test('maxLifetime can be lowered, and a bad option is named', async () => {
    expect(await setUp({ maxLifetime: '5m' }).call()).toEqual(invalid('longer than 5m'));
    const { quotas } = setUp();
    const create = (signatures) =>
      createIdentifier({ quotas, issuer: SITE, audience: SITE, firstParty: [], signatures });
    expect(() => create({ clockSkew: 30 })).toThrow('signatures.clockSkew: must be a number with a unit');
    expect(() => create({ clockSkew: '1h' })).toThrow('signatures.clockSkew: must be at most 10m');
  });
});

describe('keys', () => {
  test('only listed URLs are fetched, and never with the request’s query', async () => {
    const world = setUp();
    for (const agent of ['https://x.example', `${ACME}/uploads/keys`, `${ACME}:8443`, `${ACME}@x.example`]) {
      expect(await world.call({}, agentSigner(agent))).toEqual(unverified('not that of an operator'));
    }
    await world.call({}, agentSigner(`${BETA}?from=elsewhere`));
    expect(world.fetched).toEqual([BETA]);
  });

  test.for([
    [ACME, ACME + DIRECTORY_PATH],
    [ACME + DIRECTORY_PATH, ACME],
  ])('listing %s also accepts %s', async ([listed, sent]) => {
    const world = setUp({ agents: [listed] });
    const signer = agentSigner(sent);
    world.answer = () => directoryOf([signer.jwk]);
    expect([await world.call({}, signer), world.fetched]).toEqual([VERIFIED, [ACME + DIRECTORY_PATH]]);
  });

  test('a new policy applies to the next request', async () => {
    const { call, quotas } = setUp();
    expect(await call()).toEqual(VERIFIED);
    quotas.setPolicy(policyOf({}));
    expect(await call()).toEqual(unverified('not that of an operator'));
  });

  test('unknown key ids cost one fetch in 30 s, after which a rotation replaces the keys', async () => {
    const world = setUp();
    const next = agentSigner(ACME);
    await Promise.all(Array.from({ length: 20 }, (_, id) => world.call({ parameters: { keyid: `k${id}` } })));
    world.answer = () => directoryOf([next.jwk]);
    world.nowMs += 29_000;
    expect([await world.call({}, next), world.fetched.length]).toEqual([unverified('no such key'), 1]);
    world.nowMs += 1000;
    expect([await world.call({}, next), await world.call()]).toEqual([VERIFIED, unverified('no such key')]);
    expect(world.fetched).toHaveLength(2);
  });

  test.for([
    [{}, 60],
    [{ 'cache-control': 'public, max-age=600' }, 10],
    [{ 'cache-control': 'max-age=600', age: '300' }, 5],
    [{ 'cache-control': 'max-age=31536000' }, 1440],
    [{ 'cache-control': 'no-store' }, 1],
    [{ expires: new Date(START_MS + 7 * MINUTE).toUTCString() }, 7],
    [{ expires: 'never' }, 1],
  ])('with %j a withdrawn key lasts %s minutes', async ([headers, minutes]) => {
    const world = setUp();
    world.answer = () => directoryOf([acme.jwk], headers);
    await world.call();
    world.answer = () => directoryOf([]);
    world.nowMs += minutes * MINUTE - 1000;
    expect(await world.call()).toEqual(VERIFIED);
    world.nowMs += 1000;
    expect(await world.call()).toEqual(unverified('no such key'));
  });

  test.for([
    ['fetch failed', () => Promise.reject(new Error('fetch failed'))],
    ['answered 404', () => new Response('', { status: 404 })],
    ['Content-Type', () => Response.json({ keys: [] })],
    ['not a JWK Set', () => Response.json([], { headers: { 'content-type': DIRECTORY_TYPE } })],
    ['at most 64 keys', () => directoryOf(Array(65).fill({}))],
    ['more than 131072 bytes', () => directoryOf([{ pad: 'x'.repeat(131_072) }])],
  ])('after "%s", known keys go on and the fetch is not repeated at once', async ([words, answer]) => {
    const world = setUp();
    await world.call();
    world.answer = answer;
    world.nowMs += 61 * MINUTE;
    expect([await world.call(), await world.call({}, agentSigner(ACME))]).toEqual([VERIFIED, unverified('fetched')]);
    expect(world.errors).toEqual([expect.stringContaining(words)]);
  });

  test('a key that is out of date, not for signing or no secret is not used, and the rest are', async () => {
    const world = setUp();
    const faults = [{ exp: START_MS / 1000 - 31 }, { nbf: START_MS / 1000 + 31 }, { use: 'enc' }, { d: 'AA' }, {}];
    const signers = faults.map(() => agentSigner(ACME));
    world.answer = () => directoryOf([{ kty: 'oct' }, ...signers.map(({ jwk }, at) => ({ ...jwk, ...faults[at] }))]);
    const verdicts = await Promise.all(signers.map((signer) => world.call({}, signer)));
    expect(verdicts.map(({ kind }) => kind)).toEqual(['invalid', 'invalid', 'unverified', 'unverified', 'verified']);
  });

  test('a real server’s redirect is not followed, and its endless answer is given up', async () => {
    const paths = [];
    const server = createServer((request, response) => {
      paths.push(request.url);
      if (request.url === '/moved') response.writeHead(302, { location: '/elsewhere' }).end();
      else response.writeHead(200, { 'content-type': DIRECTORY_TYPE }).write('{"keys":[');
    });
    await new Promise((listening) => server.listen(0, '127.0.0.1', listening));
    onTestFinished(() => server.close().closeAllConnections());
    const world = setUp();
    for (const path of ['/moved', '/endless']) {
      world.answer = (init) => fetch(`http://127.0.0.1:${server.address().port}${path}`, init);
      expect(await world.call()).toEqual(unverified('could not be fetched'));
      world.nowMs += MINUTE;
    }
    expect(paths).toEqual(['/moved', '/endless']);
    expect(world.errors).toEqual([expect.stringContaining('answered 302'), expect.stringContaining('timeout')]);
  }, 15_000);
});
