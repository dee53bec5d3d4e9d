const DOLLARS = { style: 'currency', currency: 'USD' } as const;

/** How the page and its script round money: to cents, as in $20 or $3.14, but a small amount to two digits, as in $0.0042. */
export const MONEY_FORMATS = {
  usual: { ...DOLLARS, trailingZeroDisplay: 'stripIfInteger' },
  small: { ...DOLLARS, maximumSignificantDigits: 2 },
  /** In millionths. From here on, two digits round to $0.10. */
  smallBelow: 99_500,
} as const;
