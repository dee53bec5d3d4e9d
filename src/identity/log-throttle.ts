const MAX_TOPICS = 50;

/** Returns a function that says whether a topic may be logged now: each topic once a minute, and 50 topics at most. */
export function logThrottle(now: () => number): (topic: string) => boolean {
  const reported = new Set<string>();
  let untilMs = 0;
  return (topic) => {
    if (now() >= untilMs) {
      reported.clear();
      untilMs = now() + 60_000;
    }
    if (reported.has(topic) || reported.size >= MAX_TOPICS) return false;
    reported.add(topic);
    return true;
  };
}
