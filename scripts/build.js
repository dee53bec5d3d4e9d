// Bundles each entry point of package.json into dist/. Node spends about 0.2 ms on every module that it loads, and
// the root entry alone is made of hundreds. Code that entries share goes into chunks, so each class exists once.
// Nothing is minified, and a comment names the source of each part, so a stack trace can be followed.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

/**
 * The libraries that the root entry needs are bundled too: loaded as a package, zod alone takes as long as all the rest.
 * zod is still a dependency, for its types. Import it as `* as z`, or its unused two thirds cannot be left out.
 */
const BUNDLED = ['fastest-levenshtein', 'lru-cache', 'ms', 'zod'];

const { exports, bin, dependencies, peerDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const entries = [...Object.values(exports).flatMap((entry) => entry.default ?? []), ...Object.values(bin)];

rmSync('dist', { recursive: true, force: true });

await build({
  entryPoints: entries.map((path) => path.replace('dist/', 'src/').replace(/js$/, 'ts')),
  outbase: 'src',
  outdir: 'dist',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  external: Object.keys({ ...dependencies, ...peerDependencies }).filter((name) => !BUNDLED.includes(name)),
  // Otherwise the comments, and so the hashes, would depend on where a linked node_modules lies.
  preserveSymlinks: true,
  logLevel: 'warning',
});

function licenceOf(name) {
  const folder = `node_modules/${name}`;
  const { version } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
  const file = readdirSync(folder).find((file) => /^licen[cs]e/i.test(file));
  return `# ${name} ${version}\n\n${readFileSync(`${folder}/${file}`, 'utf8')}`;
}

writeFileSync('dist/THIRD-PARTY-LICENSES.md', BUNDLED.map(licenceOf).join('\n'));
