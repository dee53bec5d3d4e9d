// The account page's script bundles this file, so it imports nothing.

const DOLLARS = { style: 'currency', currency: 'USD' } as const;

/** In millionths. From here on, two digits round to $0.10. */
const SMALL_BELOW = 99_500;

/** Writes millionths of a dollar to the cent, as in $20 or $3.14, or a small amount to two digits, as in $0.0042. */
export function dollarFormat(locale: string): (millionths: number) => string {
  const usual = new Intl.NumberFormat(locale, { ...DOLLARS, trailingZeroDisplay: 'stripIfInteger' });
  const small = new Intl.NumberFormat(locale, { ...DOLLARS, maximumSignificantDigits: 2 });
  return (millionths) => (millionths < SMALL_BELOW ? small : usual).format(millionths / 1e6);
}
