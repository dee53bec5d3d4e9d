import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { corsSchema } from '../../src/http/cors.ts';
import { higherCost, unpaidCost } from '../../src/http/costs.ts';
import { routesSchema, termsFor } from '../../src/http/routes.ts';

function router(written) {
  const routes = routesSchema.parse(written);
  return (line: string, headers = {}) => {
    const [method, target] = line.split(' ');
    const terms = termsFor(routes, { method, target, header: (name) => headers[name] }, 1);
    return terms ? `${terms.access} ${terms.cost}` : 'refused';
  };
}

const api = router([
  { match: '/export', cost: 5 },
  { match: 'POST /reports/:id/export', cost: 7 },
  { match: 'GET /search', cost: 3 },
  { match: 'GET /users/me', cost: 0 },
  { match: 'GET /users/:id', cost: 2 },
  { match: '/static/*', access: 'exempt' },
  { match: '/café', cost: 4 },
  { match: 'GET /', access: 'optional' },
]);
const site = router([{ match: '/admin/*' }, { match: 'DELETE /posts/:id' }, { match: '/*', access: 'exempt' }]);

describe('a plainly spelt request gets the first route that matches', () => {
  test.each([
    ['POST /reports/7/export?x=/../', 'required 7'],
    ['GET /reports/7/export', 'required 1'],
    ['GET /users/me', 'required 0'],
    ['GET /users/7', 'required 2'],
    ['GET /users/7/posts', 'required 1'],
    ['GET /static/css/My%20Site.css;v=2', 'exempt 0'],
    ['GET /static/@scope%2Fname', 'exempt 0'],
    ['GET /caf%C3%A9', 'required 4'],
    ['GET /', 'optional 1'],
    ['HEAD /', 'optional 1'],
    ['POST /', 'required 1'],
    ['OPTIONS *', 'required 1'],
  ])('%s is %s', (line, terms) => expect(api(line)).toBe(terms));
});

describe('no spelling makes a costly path cheaper', () => {
  test.each([
    '/export/',
    '/EXPORT',
    '/%65xport',
    '/%2565xport',
    '//export',
    '/export//',
    '/%2Fexport',
    '/export%2f',
    '/export\\',
    '/export%5C',
    '/export;a=b',
    '/export%3Ba=b',
    '/;a/export',
    '//example.com/export',
    '/\\example.com/export',
    'http://example.com:80/export?a',
  ])('%s costs 5', (target) => expect(api(`GET ${target}`)).toBe('required 5'));

  test.each([
    ['POST /reports/a%2Fb/export', 'required 7'],
    ['POST /reports%2F7%2Fexport', 'required 7'],
    ['POST /reports//export', 'required 7'],
    ['GET /users/%6De', 'required 2'],
    ['GET /users/ME', 'required 2'],
    ['HEAD /search', 'required 3'],
    ['GET /reports/7/export?_method=post', 'required 7'],
  ])('%s is %s', (line, terms) => expect(api(line)).toBe(terms));
});

describe('no spelling makes a private path public', () => {
  test.each([
    '/STATIC/a',
    '/%73tatic/a',
    '/static%2Fa',
    '/static;a/b',
    '//static/a',
    '/static',
    '/static/',
    '/static/;a',
  ])('%s is not surely under /static/*', (target) => expect(api(`GET ${target}`)).toBe('required 1'));

  test.each(['/admin', '/Admin/a', '//admin/a', '/admin%2fa', '/admin;a/b', '/admin\\a'])(
    '%s may be under /admin/*',
    (target) => expect(site(`GET ${target}`)).toBe('required 1'),
  );

  test.each(['x-http-method-override', 'x-http-method', 'x-method-override', 'x_http_method-override'])(
    'a method named in %s counts as well as the real one',
    (name) => {
      expect(site('POST /posts/1')).toBe('exempt 0');
      expect(site('POST /posts/1', { [name]: 'delete' })).toBe('required 1');
      expect(site('DELETE /posts/1', { [name]: 'GET' })).toBe('required 1');
    },
  );

  test.each([
    '/static/../export',
    '/static/%2e%2E/export',
    '/static/..%2fexport',
    '/static/..;/export',
    '/static/..\\export',
    '/static/%252e%252e/export',
    '/./export',
    '/export#a',
    '/export%00',
    '/%u0065xport',
    'export',
    'http://a@b/export',
  ])('%s is refused', (target) => expect(api(`GET ${target}`)).toBe('refused'));

  test('a path that a URL parser and a decoder take into /admin is never exempt', () => {
    const piece = fc.constantFrom('/', '/', '/admin', 'admin', '%61dmin', 'a', '\\', '%2f', '..', '%2e', ';', '?');
    let reached = 0;
    const property = fc.property(fc.array(piece, { maxLength: 6 }), (pieces) => {
      const target = `/${pieces.join('')}`;
      if (!URL.canParse(target, 'http://host')) return;
      if (!/^\/+admin(\/|$)/.test(decodeURIComponent(new URL(target, 'http://host').pathname))) return;
      reached++;
      expect(site(`GET ${target}`)).not.toBe('exempt 0');
    });
    fc.assert(property, { seed: 1, numRuns: 5000 });
    expect(reached).toBeGreaterThan(200);
  });
});

test('with no routes, no path is refused', () => expect(router([])('GET /a/../b')).toBe('required 1'));

test('costs in several units combine unit by unit', () => {
  expect(higherCost(5, { tokens: 100 })).toEqual({ requests: 5, tokens: 100 });
  expect(unpaidCost({ tokens: 100 }, 1)).toEqual({ requests: 0, tokens: 100 });
  expect(unpaidCost({ tokens: 100 }, { tokens: 100 })).toBe(0);
});

test.each([
  [{ match: 'export' }, 'such as POST /reports/:id/export'],
  [{ match: 'PSOT /a' }, 'did you mean POST?'],
  [{ match: '/a/*/b' }, 'whole last segment'],
  [{ match: '/a/{id}' }, 'as in /reports/:id'],
  [{ match: '/a/:id.json' }, 'whole segment'],
  [{ match: '/a?b=c' }, 'no ? or #'],
  [{ match: '/a//b' }, 'plain path'],
  [{ match: '/a', access: 'public' }, 'required, optional or exempt'],
  [{ match: '/a', access: 'exempt', cost: 2 }, 'never counted'],
  [{ match: '/a', cots: 2 }, 'did you mean cost?'],
])('the route %j is a fault that says what would be right', (route, message) => {
  expect(routesSchema.safeParse([route]).error?.issues[0].message).toContain(message);
});

test('an origin is read as a browser would send it, and one with a path is a fault', () => {
  expect(corsSchema.parse({ origins: ['https://App.example.com:443/'] }).origins).toEqual(['https://app.example.com']);
  for (const origin of ['app.example.com', 'https://example.com/app', 'https://*.example.com']) {
    expect(corsSchema.safeParse({ origins: [origin] }).error?.issues[0].message).toContain('scheme and host');
  }
});

describe('an action after a colon is part of the route', () => {
  const gemini = router([
    { match: 'POST /models/big-2.5:generateContent', cost: 20 },
    { match: 'POST /models/:model:countTokens', cost: 0 },
    { match: 'POST /models/:model:generateContent', cost: 5 },
    { match: 'POST /models/:model:streamGenerateContent', cost: 7 },
  ]);

  test.each([
    ['small:countTokens', 0],
    ['small:generateContent', 5],
    ['small:streamGenerateContent?alt=sse', 7],
    ['big-2.5:generateContent', 20],
    ['big-2.5:countTokens', 0],
    ['small', 1],
    ['small:generateContents', 1],
  ])('%s costs %i', (name, cost) => expect(gemini(`POST /models/${name}`)).toBe(`required ${cost}`));

  test.each([
    ['small%3AgenerateContent', 5],
    ['small%253ageneratecontent', 5],
    ['big-2.5%3AgenerateContent', 20],
    ['tuned:8b:generateContent', 5],
    ['small:generateContent:countTokens', 5],
    ['small%3AgenerateContent:countTokens', 5],
    ['small:generateContent;:countTokens', 5],
    ['small:generateContent%3F:countTokens', 5],
    ['small:embedContent:countTokens', 1],
    ['small%3AcountTokens', 1],
    [':countTokens', 1],
  ])('%s could be read in several ways, and costs the highest, %i', (name, cost) => {
    expect(gemini(`POST /models/${name}`)).toBe(`required ${cost}`);
  });

  test.each(['/models/:model:', '/models/:model:a:b', '/models/:model.json'])('%s is no pattern', (match) => {
    expect(() => router([{ match }])).toThrow(/or before an action/);
  });
});
