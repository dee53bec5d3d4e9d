/**
 * Spells out, as JSON would, the characters with which text could command a terminal, start a line of its own, hide
 * or turn its neighbours round. Compact JSON therefore keeps its meaning.
 */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
    character.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  );
}
