import { baseStyle } from '../../pages/style.ts';

const FRAME = `
:root { --gutter: 1.25rem; }
h1 { font-size: 1.5rem; overflow: hidden; overflow-wrap: anywhere; }
h2 { font-size: 0.9375rem; }
small { font-size: 0.75rem; color: var(--muted); }
.quiet, .note, .foot, .title p, .card-head p, .empty p { color: var(--muted); }
.untrusted { display: inline-block; max-width: 100%; overflow: hidden; overflow-wrap: anywhere; white-space: normal; vertical-align: bottom; }
header .untrusted { max-width: min(100%, 24rem); text-overflow: ellipsis; white-space: nowrap; }
.one { display: inline-flex; flex-wrap: wrap; align-items: center; gap: 0 0.375rem; min-width: 0; max-width: 100%; white-space: nowrap; vertical-align: bottom; }
.one > * { min-width: 0; }
.one > small .untrusted { display: block; }
.one a { display: flex; padding-block: 0.125rem; font-weight: 500; text-decoration: none; color: var(--text); }
.one a:hover .untrusted { text-decoration: underline; }
.subject { display: inline-flex; flex-wrap: wrap; gap: 0 0.75rem; max-width: 100%; vertical-align: middle; }
.subject > .one > small { flex: none; }
.phone { display: none; }

header { background: var(--surface); border-bottom: 1px solid var(--line); }
.bar, .tabs, main { max-width: 76rem; margin: auto; padding-inline: 1.5rem; }
.made-up { padding: 0.3125rem 1rem; background: color-mix(in srgb, #e59a1a 15%, var(--surface)); font-size: 0.8125rem; text-align: center; }
.bar { display: flex; align-items: center; gap: 0.5rem 1.25rem; padding-top: 0.75rem; }
.brand { display: flex; align-items: center; gap: 0.5rem; min-width: 0; margin-right: auto; font-size: 1rem; font-weight: 650; letter-spacing: -0.015em; white-space: nowrap; }
.brand .untrusted { padding-left: 0.625rem; border-left: 1px solid var(--edge); font-weight: 400; }
.logo { --hue: var(--accent); flex: none; width: 1.5rem; }
.logo path { fill: var(--on-accent); }
.bar input[type=search] { width: 20rem; min-height: 2rem; background: var(--wash); border-color: var(--line); }
.visitor { display: flex; align-items: center; gap: 0.75rem; min-width: 0; max-width: 16rem; font-size: 0.8125rem; }
.visitor form { flex: none; }
.tabs { display: flex; flex-wrap: wrap; gap: 0 1.5rem; }
.tabs a { padding: 0.625rem 0; color: var(--muted); font-weight: 500; text-decoration: none; }
.tabs a:hover, .tabs [aria-current] { color: var(--text); }
.tabs [aria-current] { box-shadow: 0 2px 0 -0.01px var(--accent); }

main { padding-block: 1.5rem 4rem; }
.title { display: flex; flex-wrap: wrap; align-items: end; justify-content: space-between; gap: 0.75rem 1.5rem; margin-bottom: 1rem; }
.title > :first-child { min-width: 0; }
.kind { display: flex; flex-wrap: wrap; align-items: center; gap: 0 0.375rem; font-size: 0.8125rem; }
.tools, .buttons { display: flex; flex-wrap: wrap; align-items: center; gap: 0.5rem; }
.tools { gap: 0.5rem 1rem; }
.tools .buttons:empty { display: none; }
.panels { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 1rem; }
.panels > .card { grid-column: 1 / -1; padding: 0; border-radius: 0.75rem; }
.panels > .half { grid-column: auto; }
.panels > .half:nth-child(odd of .half):nth-last-child(1 of .half) { grid-column: 1 / -1; }
.card-head { display: flex; flex-wrap: wrap; align-items: baseline; justify-content: space-between; gap: 0 1rem; padding: 0.875rem var(--gutter) 0.5rem; }
.card-head h2 { min-width: 0; }
.card-head p, .foot { font-size: 0.8125rem; }
.foot { padding: 0.625rem var(--gutter); border-top: 1px solid var(--line); }
.note { font-size: 0.75rem; }
.empty { gap: 0.125rem; padding: 1.5rem var(--gutter) 2.5rem; }
.empty p { font-size: 0.8125rem; text-wrap: balance; }
.alarm:has(table) { border-color: color-mix(in srgb, var(--alarm) 50%, var(--surface)); }
.alarm:has(table) h2::before { content: ''; display: inline-block; width: 0.5rem; height: 0.5rem; margin: 0 0.625rem 0.0625rem 0; border-radius: 50%; background: var(--alarm); box-shadow: 0 0 0 3px color-mix(in srgb, var(--alarm) 22%, transparent); }
.done, .tried { padding: 0.625rem 0.875rem; border-radius: 0.625rem; background: color-mix(in srgb, var(--good) 12%, var(--surface)); }
.done { margin-bottom: 1rem; padding-inline: var(--gutter); }
.caution, .earlier { padding: 0.625rem 0.875rem; border-radius: 0.625rem; background: var(--wash); }
.caution { grid-column: 1 / -1; background: color-mix(in srgb, #e59a1a 15%, var(--surface)); }
.badge { --tone: var(--muted); display: inline-block; flex: none; padding: 0 0.5rem; border-radius: 1rem; background: color-mix(in srgb, var(--tone) 11%, var(--surface)); color: var(--tone); font-size: 0.75rem; font-weight: 500; line-height: 1.25rem; }
.badge.danger { --tone: var(--danger); } .badge.warning { --tone: var(--warning); } .badge.good { --tone: var(--good); }
.alone { max-width: 27rem; padding-top: 14vh; }
.alone .brand { justify-content: center; margin: 0 0 1.25rem; }
.alone .card, .alone form { display: grid; gap: 1rem; }
.alone h1 { font-size: 1.25rem; }
`;

/** The second click of a double click lands on the next page, where rows have moved. This covers that page at first. */
const DOUBLE_CLICK_SHIELD = `
main.shielded::after { content: ''; position: fixed; inset: 0; z-index: 2; visibility: hidden; animation: shield 0.7s; }
@keyframes shield { from, to { visibility: visible; } }
`;

const CONTROLS = `
.button, select { min-height: 2.25rem; padding: 0 0.875rem; background: var(--surface); border: 1px solid var(--edge); border-radius: 0.5rem; font: inherit; color: inherit; }
.button { display: inline-flex; align-items: center; justify-content: center; font-weight: 500; text-decoration: none; white-space: nowrap; }
.button:hover { background: var(--wash); }
.button.danger { color: var(--danger); }
button.primary { background: var(--accent); border-color: var(--accent); color: var(--on-accent); }
button.destroy { background: #c62828; border-color: #c62828; color: #fff; }
.tools :is(button, .button) { min-height: 2.125rem; }
.choices { display: flex; flex-wrap: wrap; padding: 0.1875rem; background: var(--line); border-radius: 0.5625rem; font-size: 0.8125rem; }
.choices a { padding: 0.25rem 0.75rem; border-radius: 0.375rem; color: var(--muted); font-weight: 500; text-align: center; text-decoration: none; white-space: nowrap; }
.choices a:hover, .choices [aria-current] { color: var(--text); }
.choices [aria-current] { background: var(--surface); box-shadow: 0 1px 2px #0002; }
.card.form { outline: none; border-color: var(--accent); box-shadow: 0 0 0 3px color-mix(in srgb, var(--accent) 14%, transparent); }
.body, .form > form { display: grid; grid-template-columns: minmax(0, 1fr); align-content: start; gap: 0.875rem; padding: 0 var(--gutter) var(--gutter); }
.form > form > p + p { margin-top: -0.5rem; }
.fields { display: grid; grid-template-columns: repeat(auto-fill, minmax(14rem, 1fr)); gap: 0.75rem 1rem; }
.field label { display: grid; gap: 0.25rem; }
.field label span { font-size: 0.8125rem; font-weight: 500; }
.field :is(input, select) { width: 100%; min-width: 0; padding-inline: 0.625rem; }
.field p { margin-top: 0.25rem; color: var(--muted); font-size: 0.75rem; }
p.fault { color: var(--danger); font-weight: 500; white-space: pre-line; overflow-wrap: anywhere; }
.inline { display: flex; align-items: start; gap: 0.5rem; }
.inline .field { flex: 1; }
.inline button { margin-top: 1.47rem; }
summary { width: fit-content; padding-block: 0.125rem; color: var(--muted); font-size: 0.8125rem; cursor: pointer; }
details .fields { margin-top: 0.5rem; }
`;

const TABLES = `
table { width: 100%; margin-bottom: 0.375rem; border-collapse: collapse; }
table:has(+ .foot) { margin-bottom: 0; }
th, td { padding: 0.375rem 0.75rem; text-align: left; white-space: nowrap; }
th { padding-block: 0.25rem; color: var(--muted); font-size: 0.75rem; font-weight: 500; }
tr > :first-child { padding-left: var(--gutter); } tr > :last-child { padding-right: var(--gutter); }
.stacked td { padding-block: 0.5rem; border-top: 1px solid var(--line); }
td > small { display: block; }
td > small.one { display: flex; gap: 0.25rem; }
td.main { width: 100%; max-width: 0; }
td.name { width: 28%; max-width: 0; }
td.text { width: 36%; white-space: normal; overflow-wrap: anywhere; }
td.phrase { white-space: normal; }
.phrase > small { white-space: nowrap; }
:is(#refusals, #earlier) td { vertical-align: top; }
:is(#refusals, #earlier) .one a { padding: 0; }
:is(#refusals, #earlier) .text a .untrusted { text-decoration: underline; }
:is(#refusals, #earlier) td.text { width: 32%; }
:is(#refusals, #earlier) td.name { width: 20%; }
td.author .untrusted { width: max-content; max-width: 15rem; }
td.allowance { width: 26%; white-space: normal; }
.allowance .meter { margin-bottom: 0.25rem; }
.figure { text-align: right; font-variant-numeric: tabular-nums; }
th.figure { min-width: 5.5rem; }
.refusals { color: var(--danger); }
.actions .buttons { flex-wrap: nowrap; justify-content: end; gap: 0.375rem; }
.actions :is(button, .button) { min-height: 1.75rem; padding: 0 0.625rem; font-size: 0.8125rem; }
tr:has(.ranked) td { padding-block: 0.125rem; }
.ranked { position: relative; display: flex; flex-wrap: wrap; align-items: center; gap: 0 0.375rem; padding: 0.125rem 0.5rem; }
.ranked .meter { position: absolute; inset: 0; height: 100%; margin: 0; border-radius: 0; background: none; opacity: 0.15; }
.ranked rect { rx: 5px; }
.ranked :is(.one, .badge) { position: relative; }
`;

const CHARTS = `
.meter { --hue: #6e6ade; } .meter.nearly { --hue: #e59a1a; } .meter.full, .meter.refused { --hue: var(--alarm); }
.gauges { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 20rem), 1fr)); gap: 0.75rem 2.5rem; padding: 0.25rem var(--gutter) var(--gutter); }
.gauge { display: flex; align-items: center; gap: 0.5rem; min-height: 1.625rem; font-weight: 500; }
.gauge > :first-child { min-width: 0; }
.gauge b { margin-left: auto; }
.gauges .meter { margin-bottom: 0.375rem; }
#traffic:has(.totals) .card-head { position: absolute; clip-path: inset(50%); }
.totals { display: grid; grid-template-columns: repeat(auto-fit, minmax(9rem, 1fr)); overflow: hidden; border-radius: 0.6875rem 0.6875rem 0 0; }
.totals a { display: grid; padding: 0.875rem var(--gutter) 0.75rem; background: var(--wash); box-shadow: inset 0 -1px var(--line), -1px 0 var(--line); text-decoration: none; outline-offset: -3px; }
.totals a:hover, .totals a[aria-current] { background: var(--surface); }
.totals a[aria-current] { box-shadow: inset 0 -2px var(--accent), -1px 0 var(--line); }
.totals span { color: var(--muted); font-size: 0.8125rem; font-weight: 500; }
.totals b { font-size: 1.5rem; letter-spacing: -0.025em; line-height: 1.3; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1rem; padding: 0.875rem var(--gutter) 0; color: var(--muted); font-size: 0.75rem; }
.key { display: inline-flex; align-items: center; gap: 0.375rem; }
.chart { display: flex; gap: 0.625rem; height: 11rem; margin: 1.25rem var(--gutter) 2rem; color: var(--muted); font-size: 0.75rem; font-variant-numeric: tabular-nums; }
.scale { display: flex; flex-direction: column-reverse; justify-content: space-between; line-height: 0; text-align: right; }
.plot { position: relative; flex: 1; border-bottom: 1px solid var(--edge); background: linear-gradient(var(--line) 1px, transparent 0) 0 0 / 100% 25%; }
.plot svg, .hover-areas { position: absolute; inset: 0; width: 100%; height: 100%; }
.faint { opacity: 0.25; }
.hover-areas { display: flex; }
.hover-areas > div { position: relative; flex: 1; }
.hover-areas > div:hover { background: color-mix(in srgb, var(--text) 6%, transparent); }
.tick { position: absolute; top: calc(100% + 0.375rem); left: 50%; translate: -50%; white-space: nowrap; }
.tip { display: none; position: absolute; z-index: 1; top: 0; margin-inline: 0.25rem; padding: 0.5rem 0.75rem; background: var(--surface); border: 1px solid var(--edge); border-radius: 0.5rem; box-shadow: 0 4px 12px #0002; color: var(--text); white-space: nowrap; pointer-events: none; }
.early .tip { left: 100%; } .late .tip { right: 100%; }
:hover > .tip { display: grid; }
.tip > span { display: flex; justify-content: space-between; gap: 1.25rem; }
.figures summary { margin: 0 var(--gutter) 0.625rem; font-size: 0.75rem; }
.figures td, .demand td { padding-block: 0.125rem; font-size: 0.8125rem; }
.demand { display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 3fr); gap: 0 1rem; padding-bottom: 0.5rem; }
.verdict b { display: block; font-size: 1.5rem; letter-spacing: -0.025em; }
.tried { background: color-mix(in srgb, var(--accent) 10%, var(--surface)); }
.demand h3 { margin-top: 0.25rem; font-size: 0.8125rem; font-weight: 500; }
.demand dl { display: grid; grid-template-columns: repeat(3, 1fr); gap: 0.5rem; margin-top: -0.375rem; }
dt { color: var(--muted); font-size: 0.75rem; } dd { font-weight: 600; }
.demand .meter { margin: 0; }
`;

const SMALL_SCREENS = `
@media (max-width: 60rem) {
  .panels > .half { grid-column: 1 / -1; }
  .demand { grid-template-columns: minmax(0, 1fr); }
  .stacked .minor { display: none; }
}
@media (max-width: 46rem) {
  :root { --gutter: 0.875rem; }
  .bar, .tabs, main { padding-inline: 0.875rem; }
  .bar { display: grid; grid-template-columns: minmax(0, auto) minmax(0, auto); }
  .visitor { justify-self: end; max-width: 100%; }
  .bar > form { order: 1; grid-column: 1 / -1; }
  .bar input[type=search] { width: 100%; min-height: 2.5rem; }
  .tabs { gap: 0 1.125rem; padding-top: 0.25rem; }
  .tabs a { padding: 0.5rem 0; }
  main { padding-top: 1rem; }
  .tools, .tools > *, .tools .buttons > *, .choices a { flex: 1 1 auto; }
  .choices a { padding: 0.4375rem 0.5rem; }
  .choices:has(a:nth-child(6)) a { flex-basis: 30%; }
  input, select { font-size: 1rem; }
  .tools .button, .body :is(button, .button), .form :is(button, .button), .field :is(input, select) { min-height: 2.625rem; }
  .minor { display: none; }
  .phone { display: inline; color: var(--muted); }
  th.figure { min-width: 0; }
  th, td { padding-inline: 0.5rem; }
  .chart { height: 9rem; margin-right: 1.5rem; }
  .stacked thead { position: absolute; clip-path: inset(50%); width: 1px; overflow: hidden; }
  .stacked, .stacked tbody { display: block; }
  .stacked tr { display: flex; flex-wrap: wrap; align-items: center; gap: 0.125rem 0.75rem; }
  .stacked tbody tr { padding: 0.625rem var(--gutter); border-top: 1px solid var(--line); }
  .stacked tbody td { width: auto; max-width: 100%; padding: 0; border: 0; }
  .stacked td:is(.name, .text, .allowance), :is(#refusals, #earlier) tbody td:nth-child(n) { width: 100%; }
  .phrase > small { display: inline; margin-left: 0.5rem; }
  .stacked td.author > small { display: inline; margin-left: 0.5rem; }
  .ranked .one { line-height: 1.25; }
  .ranked .one a { padding-block: 0.1875rem; }
  .stacked td.actions { margin-left: auto; }
  .actions :is(button, .button) { min-height: 2.25rem; }
}
@media (forced-colors: active) {
  .meter, .chart svg, .swatch { forced-color-adjust: none; }
  [aria-current] { text-decoration: underline !important; }
}
`;

export const STYLE = baseStyle({}) + FRAME + DOUBLE_CLICK_SHIELD + CONTROLS + TABLES + CHARTS + SMALL_SCREENS;
