/** Attributes that the user or the script sets, and of which the server knows nothing. */
const OWN_ATTRIBUTES = ['open', 'aria-busy', 'aria-pressed'];

export interface PatchRules {
  /** Whether an element stays as it is, with all that it contains. */
  readonly keepsElement: (element: Element, fresh: Element) => boolean;
  /** Whether a field keeps its text, although its attributes are updated. */
  readonly keepsText: (field: HTMLInputElement) => boolean;
}

/** Makes `old` like `fresh`, with as few changes as it can. New nodes are moved out of `fresh`. */
export function patch(old: Node, fresh: Node, rules: PatchRules): void {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (rules.keepsElement(old, fresh)) return;
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement) {
    const text = rules.keepsText(old) ? old.value : fresh.value;
    patchAttributes(old, fresh);
    if (old.value !== text) old.value = text;
    return;
  }
  patchAttributes(old, fresh);
  patchChildren(old, fresh, rules);
}

function patchAttributes(old: Element, fresh: Element): void {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function patchChildren(old: Element, fresh: Element, rules: PatchRules): void {
  const unmatched = new Map([...old.childNodes].map((node) => [node, identityOf(node)]));
  const pairs = [...fresh.childNodes].map((node) => {
    const identity = identityOf(node);
    const [match] = [...unmatched].find(([, other]) => other === identity) ?? [];
    if (match) unmatched.delete(match);
    return { match, node };
  });
  for (const node of unmatched.keys()) node.remove();

  let previous: Node | undefined;
  for (const { match, node } of pairs) {
    if (match) patch(match, node, rules);
    const kept = match ?? node;
    const next = previous ? previous.nextSibling : old.firstChild;
    // Moving an element would cost it the focus, so the others make way instead.
    if (kept !== next && !kept.contains(document.activeElement)) old.insertBefore(kept, next);
    previous = kept;
  }
}

/**
 * An old node and a fresh one are paired, in order, if this is equal. An element with no id goes by the id of the first
 * field inside it, so that a field is never lost when a neighbour of its container comes or goes.
 */
function identityOf(node: Node): string {
  if (!(node instanceof Element)) return node.nodeName;
  // Not `node.id`: in a form with a field named "id", that is the field.
  return `${node.nodeName} ${node.getAttribute('id') ?? node.querySelector('input[id]')?.id ?? ''}`;
}
