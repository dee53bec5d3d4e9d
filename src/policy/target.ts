/** Whose limits an override or a top-up changes. */
export type Target =
  | { readonly user: string; readonly tenant?: string | undefined }
  | { readonly tenant: string }
  | { readonly operator: string };

/** `agent` is a client id, which is blocked for every user. */
export type BlockTarget = Target | { readonly agent: string };
