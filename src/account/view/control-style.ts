/** The rules for the page's forms and for the messages that answer them. */
export const CONTROL_RULES = `
button.approve, button.resume { background: var(--accent); border-color: var(--accent); color: var(--on-accent); --spinner: var(--on-accent); }
body:not(.scripted) :is(#live, #copy, [type=range]) { display: none; }
[type=range] {
  flex: 1; width: 0; height: 1.5rem; margin-right: 0.25rem; appearance: none; cursor: pointer;
  background: linear-gradient(var(--edge) 0 0) center / 100% 3px no-repeat;
}
[type=range]::-webkit-slider-thumb { appearance: none; width: 1rem; height: 1rem; border-radius: 50%; background: var(--accent); box-shadow: 0 0 0 3px var(--surface); }
[type=range]::-moz-range-thumb { width: 1rem; height: 1rem; border: 0; border-radius: 50%; background: var(--accent); }
.percent { position: relative; }
.percent input[name] { width: 4.75rem; padding: 0 1.625rem 0 0.25rem; text-align: right; }
.percent span { position: absolute; right: 0.625rem; top: 50%; translate: 0 -50%; color: var(--muted); }
.agent .cap, .note.warning { color: var(--warning); }
:is(.scripted .stop, .stop.known):not(.warning) { display: none; }
.meaning span { white-space: nowrap; }
.meaning:has(span:empty) { visibility: hidden; }
.share .quiet { color: var(--text); text-align: left; text-decoration: underline; text-decoration-color: var(--edge); text-underline-offset: 0.2em; }
.uses details[open] { padding-bottom: 0.5rem; }
summary { width: fit-content; line-height: 1.75rem; cursor: pointer; }
details form { margin: 0.5rem 0 0.75rem; }
details :is(.row, code) { color: var(--text); }
.message.saved {
  display: flex; flex-wrap: wrap; align-items: center; justify-content: space-between; gap: 0.5rem 1rem; margin-top: 0.875rem;
  padding: 0.5rem 0.75rem; border-radius: 0.5rem; background: color-mix(in srgb, var(--good) 9%, var(--surface)); font-size: 0.8125rem;
}
.message { overflow-wrap: anywhere; }
.message.error { margin-block: 0.5rem; color: var(--danger); font-size: 0.8125rem; font-weight: 500; }
.message[id]:empty, .cap:empty { display: none; }
.removal { margin-top: 0.75rem; }
.removal p { max-width: 36rem; color: var(--text); }
.removal summary, button.remove { color: var(--danger); }
#page-result { margin-block: 0; scroll-margin-top: 30vh; }
[aria-busy=true] button { position: relative; color: transparent; cursor: progress; }
[aria-busy=true] button::after {
  content: ''; position: absolute; inset: 0; width: 1rem; height: 1rem; margin: auto; border-radius: 50%;
  border: 2px solid var(--spinner, var(--text)); border-top-color: transparent; animation: spin 0.8s linear infinite;
}
@keyframes spin { to { rotate: 1turn; } }
@media (prefers-reduced-motion: reduce) { [aria-busy=true] button::after { animation: none; } }
/* Without the script, the second click of a double-click can land on the page that answers the first. */
body:not(.scripted) main:has([data-outcome]) { animation: ignore-clicks 0.5s; }
@keyframes ignore-clicks { from, to { pointer-events: none; } }
#too-many { margin-top: 0.75rem; }
#too-many h2 { color: var(--warning); }
#too-many-id { flex: 1; min-width: 0; }
#new-agents, #connect { margin-top: 2rem; }
#connect + #new-agents, #other-keys { margin-top: 0.75rem; }
#connect .columns { grid-template-columns: repeat(auto-fit, minmax(min(100%, 20rem), 1fr)); }
#connect h2 + p, .keys span { color: var(--muted); }
#connect form .row { flex-wrap: wrap; align-items: end; }
#connect .name { flex: 1 1 8rem; }
#connect-name { width: 100%; }
#connect .percent { display: block; }
#connect-result { display: grid; justify-content: stretch; gap: 0.625rem; padding: 0.875rem; font-size: inherit; }
#connect-result p { outline: none; scroll-margin-bottom: 11rem; }
#connect-result .row { gap: 1rem; }
.agent .keys { margin-top: 0.5rem; padding-top: 0.75rem; border-top: 1px solid var(--line); }
.keys .caption { margin: 0; }
.keys li { display: flex; flex-wrap: wrap; align-items: baseline; column-gap: 1rem; font-size: 0.8125rem; }
.keys li > p { flex: 1; }
.keys code { margin-right: 0.5rem; }
.keys .removal { margin: 0; }
.keys .removal[open] { flex-basis: 100%; }
@media (max-width: 46rem) {
  .keys span { display: block; }
  button.quiet, [type=range] { min-height: 2.75rem; }
  summary { line-height: 2.75rem; }
  #alert a, #failure a { display: inline-block; line-height: 2.75rem; }
}
#alert:not(:empty) {
  position: fixed; inset: auto 1rem 1.5rem; width: fit-content; margin: auto; padding: 0.75rem 1rem;
  background: var(--text); color: var(--surface); border-radius: 0.625rem;
}
`;
