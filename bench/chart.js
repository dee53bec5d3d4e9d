import { format } from './figures.js';

const [WIDTH, LABELS, BARS, ROW] = [760, 290, 320, 18];

/** Comparisons as an SVG bar chart, each on a scale of its own. A workload has a bar for grantquota and its faster peer. */
export function chart(comparisons) {
  const parts = [];
  let y = 0;
  for (const { title, unit, groups } of comparisons.filter(({ groups }) => groups.length > 0)) {
    y += ROW + 12;
    parts.push(`<text x="16" y="${y}"><tspan font-weight="600">${title}</tspan> (${unit})</text>`);
    const most = Math.max(...groups.flatMap(({ ours, peer }) => [ours.value, peer.value]));
    for (const { workload, ours, peer, ratio } of groups) {
      y += 6;
      parts.push(`<text x="28" y="${y + ROW}" font-style="italic">${workload}</text>`);
      for (const row of [ours, peer]) {
        y += ROW;
        const width = Math.round((BARS * row.value) / most);
        const note = row === ours ? `<tspan dx="8" font-weight="600">${ratio}</tspan>` : '';
        parts.push(
          `<text x="${LABELS - 8}" y="${y}" text-anchor="end">${row.label}</text>`,
          `<rect x="${LABELS}" y="${y - 12}" width="${width}" height="15" rx="2" fill="${row === ours ? '#4f46e5' : '#c4c4cc'}"/>`,
          `<text x="${LABELS + width + 6}" y="${y}">${format(row.value)}${note}</text>`,
        );
      }
    }
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + 16}" font-family="system-ui, sans-serif" font-size="13" fill="#18181b">
<title>grantquota beside its peers</title>
<rect width="100%" height="100%" fill="#fff"/>
${parts.join('\n')}
</svg>
`;
}
