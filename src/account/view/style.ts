import { baseStyle, type Theme } from '../../pages/style.ts';
import { CONTROL_RULES } from './control-style.ts';

export function styleSheet(theme: Theme): string {
  return baseStyle(theme) + CONTROL_RULES + RULES;
}

const RULES = `
header { background: var(--surface); border-bottom: 1px solid var(--line); }
header > div, main { max-width: 60rem; margin: auto; padding: 0 1.5rem; }
header > div { display: flex; align-items: center; justify-content: space-between; min-height: 3.5rem; }
header strong { font-size: 1rem; font-weight: 650; letter-spacing: -0.015em; }
main { padding-block: 2.25rem 4rem; }
.title { display: flex; flex-wrap: wrap; align-items: end; justify-content: space-between; gap: 0 1rem; margin-bottom: 1.5rem; }
.title p, .about p, .empty p, p.empty, .figure, .use, .toolbar h2 span, nav p { color: var(--muted); }
.figure b, .use b { color: var(--text); }

#live::before { content: ''; display: inline-block; width: 0.5rem; height: 0.5rem; margin-right: 0.5rem; border: 1px solid; border-radius: 50%; }
#live[aria-pressed=true]::before { background: #30a46c; border-color: #30a46c; }

.caption, .note, .meaning, .facts, .foot, .more { color: var(--muted); font-size: 0.8125rem; }
.caption { display: block; margin-bottom: 0.375rem; font-size: 0.75rem; font-weight: 500; }
.note, .meaning { margin-top: 0.375rem; }
p.foot { margin-top: 1rem; padding-top: 0.875rem; border-top: 1px solid var(--line); }

.rest { --hue: color-mix(in srgb, var(--text) 26%, var(--surface)); }
.limit { display: grid; grid-template-columns: auto minmax(0, 1fr); column-gap: 1.5rem; align-items: baseline; margin-top: 1.25rem; }
.limit :is(.bar, .legend, .status) { grid-column: 1 / -1; }
.limit .figure b { font-size: 1.125rem; }
.left { color: var(--muted); font-size: 0.8125rem; text-align: right; }
.left b { color: var(--text); font-weight: 500; }
.lead { margin-top: 0.25rem; }
.lead .figure b { margin-right: 0.125rem; font-size: 2rem; letter-spacing: -0.03em; }
.lead + .limit { padding-top: 1.125rem; border-top: 1px solid var(--line); }
.bar { width: 100%; height: 0.625rem; margin-top: 0.375rem; border-radius: 0.5rem; }
.bar rect { stroke: var(--surface); }
.lead .bar { height: 1.75rem; }
.lead .bar rect { stroke-width: 2; }
.bar .kept { fill: url(#hatching); }
.bar .running { fill: url(#dots); }
.legend { display: flex; flex-wrap: wrap; gap: 0.3125rem 1.25rem; margin-top: 0.625rem; font-size: 0.8125rem; }
.lead .legend { margin-top: 0.875rem; }
.legend li { display: flex; align-items: center; gap: 0.375rem; max-width: 100%; }
.legend bdi { max-width: 12rem; color: var(--muted); }
.swatch.running { background: radial-gradient(var(--text) 30%, var(--line) 0) 0 0 / 3.4px 3.4px; }
.legend bdi, h3 bdi, .badge bdi { display: block; overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.swatch.free, .swatch.kept { box-shadow: inset 0 0 0 1px var(--edge); }
.swatch.kept { background: repeating-linear-gradient(135deg, #94949e 0 1px, var(--line) 1px 3px); }

.toolbar { display: flex; flex-wrap: wrap; align-items: center; gap: 0.5rem 1rem; margin: 2rem 0 0.75rem; }
.toolbar h2 span { margin-left: 0.25rem; font-weight: 400; }
#search { margin-left: auto; }
#waiting { color: var(--warning); font-weight: 500; }
#list { display: grid; grid-template-columns: minmax(0, 1fr); gap: 0.75rem; }
.agent { padding-bottom: 1rem; }
.head { display: flex; align-items: center; gap: 0.75rem; }
.who { flex: 1; min-width: 0; }
h3 bdi { width: fit-content; max-width: 100%; }
.avatar {
  display: grid; flex: none; place-items: center; width: 2.5rem; height: 2.5rem; overflow: hidden; border-radius: 0.625rem;
  background: color-mix(in srgb, var(--hue) 18%, var(--surface)); color: color-mix(in srgb, var(--hue) 50%, var(--text));
  font-size: 1rem; font-weight: 600;
}
.facts { margin-top: 0.125rem; display: flex; flex-wrap: wrap; align-items: center; gap: 0.125rem 0.75rem; }
.badge {
  display: flex; align-items: center; gap: 0.25rem; max-width: 100%; padding: 0 0.5rem 0 0.1875rem; border-radius: 1rem;
  background: color-mix(in srgb, var(--good) 11%, var(--surface)); color: var(--good); font-size: 0.75rem; font-weight: 500; line-height: 1.25rem;
}
.badge svg { flex: none; width: 0.875rem; fill: currentColor; }
.badge path { fill: none; stroke: var(--surface); stroke-width: 1.6; stroke-linecap: round; stroke-linejoin: round; }
.limited { border-color: color-mix(in srgb, var(--alarm) 55%, var(--surface)); }
.status { margin-top: 0.875rem; padding: 0.5rem 0.75rem; border-radius: 0.5rem; font-size: 0.8125rem; }
.status { --tone: var(--text); background: color-mix(in srgb, var(--tone) 8%, var(--surface)); overflow-wrap: anywhere; }
.status.alarm { --tone: var(--danger); }
.status.warning { --tone: var(--warning); }
.status:not(:empty) + .status { margin-top: 0.375rem; }
#loops { margin: 0 0 0.75rem; border: 1px solid color-mix(in srgb, var(--alarm) 35%, var(--surface)); }
#loops a { margin-right: 0.75rem; }
.advice { display: block; }
.advice span { color: var(--muted); }
.status b { margin-right: 0.375rem; color: var(--tone); }
.columns { display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)); gap: 1rem 2.25rem; }
.agent .columns { grid-template-rows: auto 1fr; margin-top: 1rem; row-gap: 0.25rem; }
.agent .share { grid-area: 1 / 3 / 3; }
.more { grid-column: 1 / 3; }
.agent .columns:not(:has(.share)) > * { grid-column: 1 / -1; }
.uses > .use b { font-size: 1.125rem; }
.uses details { margin-top: 0.25rem; color: var(--muted); font-size: 0.8125rem; }
.uses details .use { margin-top: 0.5rem; }
.chart { width: 100%; height: 2.25rem; }
.refusals { margin-left: 0.5rem; color: var(--danger); }
.refusals::before { content: ''; display: inline-block; width: 0.5rem; height: 0.5rem; margin-right: 0.3125rem; border-radius: 2px; background: var(--alarm); }
.status:empty { display: none; }
nav { display: grid; grid-template-columns: 1fr auto 1fr; align-items: center; margin-top: 1rem; }
nav a { justify-self: start; padding: 0.4375rem 0.875rem; background: var(--surface); border: 1px solid var(--edge); border-radius: 0.5rem; font-weight: 500; text-decoration: none; }
#next { justify-self: end; }
.about { grid-column: span 2; max-width: 28rem; }
.empty svg { --hue: none; width: 3rem; margin-bottom: 0.5rem; fill: none; stroke: var(--accent); stroke-width: 2; stroke-linecap: round; }

@media (max-width: 46rem) {
  header > div, main, .card { padding-inline: 1rem; }
  main { padding-top: 1.5rem; }
  .columns { grid-template-columns: minmax(0, 1fr); }
  .about, .agent .share, .more { grid-area: auto; }
  .agent .share, .uses:not(:has(details)) + div { margin-top: 0.75rem; }
  .head { align-items: start; }
  #search, #search input { flex: 1 1 100%; min-width: 0; }
  .limit { grid-template-columns: minmax(0, 1fr); }
  .limit + .limit { padding-top: 1.125rem; border-top: 1px solid var(--line); }
  .left { margin-bottom: 0.25rem; text-align: left; }
  .lead .figure b { font-size: 1.625rem; }
  input { font-size: 1rem; }
}
@media (max-width: 46rem), (pointer: coarse) {
  body :is(button, button.quiet, input:not([type=hidden]), a) { min-width: 2.75rem; min-height: 2.75rem; }
  body a { display: inline-flex; align-items: center; }
}
@media (forced-colors: active) { .bar, .meter, .chart, .swatch, [type=range] { forced-color-adjust: none; } }
`;
