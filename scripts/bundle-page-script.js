// Bundles the account page's script into a module that exports it as text. As text it passes unchanged through an
// application's own bundler, so the server needs no file at run time and the hash in the page's CSP always fits.
import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';

const inAccount = (path) => fileURLToPath(new URL(`../src/account/${path}`, import.meta.url));

const { outputFiles } = buildSync({
  entryPoints: [inAccount('browser/main.ts')],
  bundle: true,
  format: 'esm',
  target: 'es2022',
  minify: true,
  write: false,
});

writeFileSync(
  inAccount('script.generated.ts'),
  `// Generated from browser/main.ts by \`npm run build:script\`.
export const SCRIPT: string = ${JSON.stringify(outputFiles[0].text)};
`,
);
