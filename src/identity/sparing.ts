const MAX_TOPICS = 50;

/** Says whether a topic may be reported: each once in a minute, and only so many in all. */
export function onceAMinute(now: () => number): (topic: string) => boolean {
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
