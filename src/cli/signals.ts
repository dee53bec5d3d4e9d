/**
 * Resolves on the first SIGTERM or SIGINT, and ignores later signals. Under npm or npx, one Ctrl-C arrives twice, from
 * the terminal and from the parent, and the second must not cut a drain short.
 */
export function stopSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    process.on('SIGTERM', resolve).on('SIGINT', resolve);
  });
}
