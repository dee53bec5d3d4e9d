const announcer = document.getElementById('announcer') as HTMLElement;
const alert = document.getElementById('alert') as HTMLElement;

/** Has screen readers say these sentences. With none, it clears the last. */
export function announce(...sentences: string[]): void {
  announcer.textContent = sentences.join(' ');
}

/** One of the texts that the server put on the body element for the script. */
export function textOf(name: 'saving' | 'stale' | 'notSaved'): string {
  return document.body.dataset[name] ?? '';
}

/** Shows a warning over the page. With no content, it takes the warning away. */
export function warn(...content: (Node | string)[]): void {
  const fresh = document.createElement('div');
  fresh.append(...content);
  // Putting the same warning back would have it read out again, and take the focus from its link.
  if (fresh.innerHTML !== alert.innerHTML) alert.replaceChildren(...fresh.childNodes);
}
