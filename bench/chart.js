import { format } from './figures.js';

const [WIDTH, LABELS, BARS, ROW] = [760, 250, 410, 22];

/** Comparisons as an SVG bar chart, each on a scale of its own. */
export function chart(comparisons) {
  const parts = [];
  let y = 4;
  for (const { title, unit, rows } of comparisons) {
    y += ROW + 6;
    parts.push(`<text x="16" y="${y}"><tspan font-weight="600">${title}</tspan> (${unit})</text>`);
    const most = Math.max(...rows.map(({ value }) => value));
    for (const { name, value } of rows) {
      y += ROW;
      const width = Math.round((BARS * value) / most);
      parts.push(
        `<text x="${LABELS - 8}" y="${y}" text-anchor="end">${name}</text>`,
        `<rect x="${LABELS}" y="${y - 12}" width="${width}" height="15" rx="2" fill="${name.startsWith('grantquota') ? '#4f46e5' : '#c4c4cc'}"/>`,
        `<text x="${LABELS + width + 6}" y="${y}">${format(value)}</text>`,
      );
    }
    y += 6;
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + 12}" font-family="system-ui, sans-serif" font-size="13" fill="#18181b">
<title>grantquota beside its peers</title>
<rect width="100%" height="100%" fill="#fff"/>
${parts.join('\n')}
</svg>
`;
}
