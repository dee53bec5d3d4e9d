import { LRUCache } from 'lru-cache';
import { BadClaims } from './claims.ts';
import { type Awaitable, type Finding, invalid, type Surroundings, UNREACHABLE } from './identity.ts';

const MAX_GOOD_CHARACTERS = 32_000_000;
const MAX_BAD_CHARACTERS = 2_000_000;
/** What an entry costs beside its key, so that short credentials cannot make millions of entries. */
const ENTRY_CHARACTERS = 300;
const MAX_CREDENTIAL_LENGTH = 16_384;
const TOO_LONG = invalid('The credentials are too long.');

/** A finding, and until when it may be given again with no new check. */
export interface Checked {
  readonly finding: Finding;
  readonly untilMs: number;
}

/** A finding that is not worth remembering. */
export const unremembered = (finding: Finding): Checked => ({ finding, untilMs: 0 });

/** `wasGood` says that the credential stood for somebody when it was last checked. */
export type Check<Context> = (credential: string, context: Context, wasGood: boolean) => Promise<Checked>;

/** A remembered finding comes with no promise. It never rejects. */
export type Recall<Context> = (credential: string, context: Context) => Awaitable<Finding>;

/** Remembers what `check` finds, and merges checks of one credential. Bad credentials never push out good ones. */
export function remembering<Context>(check: Check<Context>, { now, onError }: Surroundings): Recall<Context> {
  const sizeCalculation = (_: Checked, credential: string): number => credential.length + ENTRY_CHARACTERS;
  const good = new LRUCache<string, Checked>({ maxSize: MAX_GOOD_CHARACTERS, sizeCalculation });
  const bad = new LRUCache<string, Checked>({ maxSize: MAX_BAD_CHARACTERS, sizeCalculation });
  const underWay = new Map<string, Promise<Finding>>();

  function failed(error: Error): Checked {
    if (error instanceof BadClaims) return { finding: invalid(error.message), untilMs: now() + 1000 };
    onError(error);
    return { finding: UNREACHABLE, untilMs: now() + 1000 };
  }

  async function learn(credential: string, context: Context): Promise<Finding> {
    const checked = await check(credential, context, good.has(credential)).catch(failed);
    const { kind } = checked.finding;
    underWay.delete(credential);
    if (kind === 'invalid' || kind === 'none') good.delete(credential);
    if (checked.untilMs > now()) (kind === 'subject' ? good : bad).set(credential, checked);
    return checked.finding;
  }

  return (credential, context) => {
    if (credential.length > MAX_CREDENTIAL_LENGTH) return TOO_LONG;
    const known = good.get(credential);
    if (known !== undefined && now() < known.untilMs) return known.finding;
    const refused = bad.get(credential);
    if (refused !== undefined && now() < refused.untilMs) return refused.finding;
    const finding = underWay.get(credential) ?? learn(credential, context);
    underWay.set(credential, finding);
    return finding;
  };
}
