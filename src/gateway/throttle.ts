export type LogLine = (fields: object, message: string) => void;

/**
 * For an event that may come with every request. The first is logged at once. After it, each interval that had any
 * gives one line: its latest, with the number that the line stands for as `times`.
 */
export function throttled(log: LogLine, intervalMs = 10_000): LogLine {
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
    }, intervalMs).unref();
  }

  return (fields, message) => {
    if (waiting) held = { fields, message, times: (held?.times ?? 0) + 1 };
    else write(fields, message);
  };
}
