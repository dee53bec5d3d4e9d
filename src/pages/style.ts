const LIGHT = { accent: '#4f46e5', background: '#f7f7f8', surface: '#ffffff', text: '#18181b' };
const DARK = { accent: '#a5a8ff', background: '#0e0e11', surface: '#18181c', text: '#f1f1f3' };

type Colors = { readonly [Name in keyof typeof LIGHT]?: string | undefined };

/** The colours that an application has chosen in place of the usual ones. */
export interface Theme {
  readonly light?: Colors | undefined;
  readonly dark?: Colors | undefined;
}

/** The colours, type, controls and cards that a page's own rules build on. */
export function baseStyle({ light, dark }: Theme): string {
  return `:root { color-scheme: light dark; ${variables(LIGHT, light)}
  --danger: #b91c1c; --alarm: #e5484d; --warning: #8a4b00; --good: #11693a; }
@media (prefers-color-scheme: dark) { :root { ${variables(DARK, dark)}
  --danger: #ff9c9c; --alarm: #f2555a; --warning: #f5c26b; --good: #74dba3; } }${RULES}`;
}

function variables(defaults: typeof LIGHT, chosen: Colors | undefined): string {
  const colors = Object.entries(defaults).map(([name, color]) => `--${name}: ${chosen?.[name as 'text'] ?? color};`);
  return `${colors.join(' ')} --on-accent: ${inkOn(chosen?.accent ?? defaults.accent)};`;
}

/** Black or white, whichever has the higher WCAG contrast on the colour. */
function inkOn(color: string): string {
  const luminance = [0.2126, 0.7152, 0.0722].reduce((sum, weight, index) => {
    const channel = Number.parseInt(color.slice(1 + 2 * index, 3 + 2 * index), 16) / 255;
    return sum + weight * (channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4);
  }, 0);
  return luminance > 0.179 ? '#000' : '#fff';
}

const RULES = `
:root {
  --muted: color-mix(in srgb, var(--text) 68%, var(--surface));
  --edge: color-mix(in srgb, var(--text) 24%, var(--surface));
  --line: color-mix(in srgb, var(--text) 10%, var(--surface));
  --wash: color-mix(in srgb, var(--text) 4%, var(--surface));
}
.hue0 { --hue: #6e6ade; } .hue1 { --hue: #12a594; } .hue2 { --hue: #e59a1a; } .hue3 { --hue: #2f95e8; }
.hue4 { --hue: #c65cc4; } .hue5 { --hue: #7aa826; } .hue6 { --hue: #b0805a; }
.person { --hue: var(--text); } .others { --hue: #94949e; } .free { --hue: var(--line); } .refused { --hue: var(--alarm); }

* { box-sizing: border-box; margin: 0; }
body { background: var(--background); color: var(--text); font: 0.875rem/1.5 Inter, system-ui, sans-serif; }
ul { list-style: none; padding: 0; }
a { color: inherit; text-underline-offset: 3px; }
b { font-weight: 600; font-variant-numeric: tabular-nums; }
h1 { font-size: 1.75rem; font-weight: 650; letter-spacing: -0.025em; line-height: 1.3; }
h2, h3 { font-size: 1rem; font-weight: 600; letter-spacing: -0.01em; }
code { font: 0.8125rem ui-monospace, monospace; overflow-wrap: anywhere; }
svg { display: block; }
rect, path { fill: var(--hue); }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
[id] { scroll-margin: 1rem; }
.unseen { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); }

button, input { font: inherit; color: inherit; }
button, input:not([type=range]) {
  min-height: 2.25rem; padding: 0 0.875rem; background: var(--surface); border: 1px solid var(--edge); border-radius: 0.5rem;
}
input { min-width: 0; }
input::placeholder { color: var(--muted); }
input[aria-invalid=true][name] { border-color: var(--alarm); box-shadow: 0 0 0 1px var(--alarm); }
button { font-weight: 500; cursor: pointer; flex: none; max-width: 100%; }
button:hover { background: var(--wash); }
button.quiet { min-height: 1.75rem; padding: 0; border: 0; background: none; color: var(--muted); font-size: 0.8125rem; }
button.quiet:hover, summary:hover { color: var(--text); }

.row { display: flex; align-items: center; gap: 0.5rem; }
.card { padding: 1.25rem 1.5rem; background: var(--surface); border: 1px solid var(--line); border-radius: 0.875rem; box-shadow: 0 1px 2px #0000000a; }
#secret { padding: 0.625rem 0.75rem; background: var(--surface); border: 1px solid var(--edge); border-radius: 0.5rem; -webkit-user-select: all; user-select: all; }
.meter { width: 100%; height: 0.375rem; margin-top: 0.25rem; border-radius: 1rem; background: var(--line); }
.swatch { flex: none; width: 0.625rem; height: 0.625rem; border-radius: 3px; background: var(--hue); }
.empty { display: grid; justify-items: center; gap: 0.375rem; padding-block: 3rem; text-align: center; }
.empty p { max-width: 26rem; }
`;
