import { readText } from './read.ts';

const POLL_MS = 1000;

/**
 * Calls `onChange` when a file's text differs from `known` and is the same at two checks in a row, so that a
 * half-written file is not used. `onChange` gets a function that returns the text, or throws why it could not be read.
 * The file is polled by path, since file events miss renames, swapped symlinks or mounted volumes on some systems.
 */
export function watchText(
  file: string,
  known: string,
  onChange: (read: () => string) => void,
  pollMs = POLL_MS,
): { check(): Promise<void>; stop(): void } {
  let reported = known;
  let previous = known;
  let stopped = false;
  let looking = Promise.resolve();

  async function look(forced: boolean): Promise<void> {
    const found = await readText(file).catch((error: Error) => error);
    const state = typeof found === 'string' ? found : `\0${found.message}`;
    const isDue = forced || (state === previous && state !== reported);
    previous = state;
    if (!isDue || stopped) return;
    reported = state;
    onChange(() => {
      if (typeof found !== 'string') throw found;
      return found;
    });
  }

  const queue = (forced: boolean): Promise<void> => (looking = looking.then(() => look(forced)));
  const timer = setTimeout(() => queue(false).then(() => stopped || timer.refresh()), pollMs).unref();
  return {
    /** Reports the file as it is now, changed or not. */
    check: () => queue(true),
    stop() {
      stopped = true;
      clearTimeout(timer);
    },
  };
}
