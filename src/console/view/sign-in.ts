import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import { MAX_NAME_LENGTH } from '../staff.ts';
import { type FormState, formFault, input } from './fields.ts';

/** The gateway's sign-in. The name is kept after a failure, and the secret is never sent back. */
export function signInForm(action: string, { failure, typed }: FormState = {}): Html {
  const name = html`required maxlength="${MAX_NAME_LENGTH}" autocomplete="username"`;
  const secret = html`required type="password" autocomplete="current-password"`;
  return html`<form method="post" action="${action}">
    ${input({ failure, typed }, { name: 'name', label: 'Your name', help: 'The audit log shows it beside your changes.', attributes: name })}
    ${input({ failure }, { name: 'secret', label: 'Admin secret', help: 'This is admin.secret in the gateway’s config.', attributes: secret })}
    ${formFault({ failure })}<button class="primary">Sign in</button>
  </form>`;
}
