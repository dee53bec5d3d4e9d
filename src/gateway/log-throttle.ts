export type LogLine = (fields: object, message: string) => void;
export type TopicLine = (topic: string, fields: object, message: string) => void;

const MAX_TOPICS = 20;

/**
 * For an event that may come with every request. The first is logged at once. After that, each interval logs only its
 * latest event, with the number of its events as `times`. `onQuiet` is called after an interval with no events.
 */
export function throttled(log: LogLine, intervalMs = 10_000, onQuiet?: () => void): LogLine {
  let waiting = false;
  let held: { fields: object; message: string; times: number } | undefined;

  function write(fields: object, message: string): void {
    log(fields, message);
    waiting = true;
    setTimeout(() => {
      const due = held;
      held = undefined;
      waiting = false;
      if (due) write({ ...due.fields, times: due.times }, due.message);
      else onQuiet?.();
    }, intervalMs).unref();
  }

  return (fields, message) => {
    if (waiting) held = { fields, message, times: (held?.times ?? 0) + 1 };
    else write(fields, message);
  };
}

/**
 * Throttles each topic apart, so that one cannot hide another. Past 20 topics, the rest share a line marked `others`.
 */
export function throttledByTopic(log: LogLine, intervalMs?: number): TopicLine {
  const topics = new Map<string, LogLine>();
  const others = throttled((fields, message) => log({ ...fields, others: true }, message), intervalMs);
  return (topic, fields, message) => {
    let line = topics.get(topic);
    if (!line && topics.size < MAX_TOPICS) {
      line = throttled(log, intervalMs, () => topics.delete(topic));
      topics.set(topic, line);
    }
    (line ?? others)(fields, message);
  };
}
