/**
 * Replaces control and formatting characters with `\uXXXX` escapes. Such characters could command a terminal, start a
 * new line, hide text or reverse it. The escapes are JSON's, so compact JSON keeps its meaning.
 */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
    character.replace(/[\s\S]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  );
}
