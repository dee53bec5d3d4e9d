/** The rules for the page's forms and for the messages that answer them. */
export const CONTROL_RULES = `
button.approve, button.resume { background: var(--accent); border-color: var(--accent); color: var(--on-accent); }
body:not(.scripted) :is(#live, [type=range]) { display: none; }
[type=range] {
  flex: 1; width: 0; height: 1.5rem; margin-right: 0.25rem; appearance: none; cursor: pointer;
  background: linear-gradient(var(--edge) 0 0) center / 100% 3px no-repeat;
}
[type=range]::-webkit-slider-thumb { appearance: none; width: 1rem; height: 1rem; border-radius: 50%; background: var(--accent); box-shadow: 0 0 0 3px var(--surface); }
[type=range]::-moz-range-thumb { width: 1rem; height: 1rem; border: 0; border-radius: 50%; background: var(--accent); }
.percent { position: relative; }
.percent input[name] { width: 4.75rem; padding: 0 1.625rem 0 0.25rem; text-align: right; }
.percent span { position: absolute; right: 0.625rem; top: 50%; translate: 0 -50%; color: var(--muted); }
.agent .cap { color: var(--warning); }
.meaning { display: grid; grid-template-columns: auto 1fr; column-gap: 0.3em; }
.meaning span { grid-column: 2; }
.foot { display: flex; align-items: start; justify-content: space-between; gap: 1rem; margin-top: 0.5rem; }
.message.saved { margin-top: 0.875rem; padding: 0.5rem 0.75rem; border-radius: 0.5rem; font-size: 0.8125rem; }
details { flex: 1; min-width: 0; }
details[open] { padding-bottom: 0.5rem; }
summary { width: fit-content; line-height: 1.75rem; cursor: pointer; }
details form { margin: 0.5rem 0 0.75rem; }
details :is(.row, code) { color: var(--text); }
.message.saved { display: flex; flex-wrap: wrap; align-items: center; justify-content: space-between; gap: 0.5rem 1rem; background: color-mix(in srgb, var(--good) 9%, var(--surface)); }
.message { overflow-wrap: anywhere; }
.message.error { margin-block: 0.5rem; color: var(--danger); font-size: 0.8125rem; font-weight: 500; }
.message[id]:empty, .cap:empty { display: none; }
#too-many { margin-top: 0.75rem; }
#too-many h2 { color: var(--warning); }
#too-many-id { flex: 1; min-width: 0; }
#new-agents { margin-top: 2rem; }
#new-agents .foot { justify-content: end; }
#alert:not(:empty) {
  position: fixed; inset: auto 1rem 1.5rem; width: fit-content; margin: auto; padding: 0.75rem 1rem;
  background: var(--text); color: var(--surface); border-radius: 0.625rem;
}
`;
